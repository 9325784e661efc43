"""Send simulated records at a steady rate, and keep a copy of the input topics that retention does not delete."""

import threading
from itertools import count, islice
from typing import NamedTuple

import msgspec
import numpy as np
from confluent_kafka import TopicPartition

from tests.integration.deployment import KAFKA_TIMEOUT_S, wait_until
from wattsift.models.power.fleet import SimulatedFleet
from wattsift.models.sales.simulation import simulate_sales
from wattsift.models.waveform.simulation import simulate_samples, simulate_switching_runs
from wattsift.processors.core.processor import RecordBatch, encode_keyed_records
from wattsift.schemas.frames import FrameEncoder
from wattsift.schemas.readings import PowerRecord
from wattsift.schemas.sales import DailyWeather
from wattsift.schemas.times import DAY_MS, from_epoch_ms
from wattsift.schemas.topics import Topic
from wattsift.streams.publish import encode_readings
from wattsift.streams.runtime.agent_specs import AGENT_SPECS

POWER_METER_COUNT = 200
WAVEFORM_METER_COUNT = 8
FAST_RECONNECT_OPTIONS = {"reconnect.backoff.max.ms": 500}
"""The librdkafka options that make a client reconnect soon after a broker restart."""

_ENERGY_METER_COUNT = 8
_START_MS = 1_700_000_010_000
_ENERGY_START_MS = _START_MS - 400 * DAY_MS
_HOUR_MS = 3_600_000

_TICK_INTERVAL_S = 0.2
"""The wall-clock delay between ticks. In each tick, every meter sends its next reading or frames."""
_POWER_CADENCE_S = 30
_TICKS_PER_OUTAGE = 40
_METERS_PER_OUTAGE = 50
"""At any time, one in this many power meters sends nothing for `_TICKS_PER_OUTAGE` ticks."""
_TICKS_PER_BILLED_MONTH = 100
_INITIAL_BILLED_MONTH_COUNT = 24

_SAMPLE_RATE_HZ = 2000
_WAVEFORM_DURATION_S = 60
_SAMPLES_PER_TICK = 800
_FRAME_ERROR_PERIOD_TICKS = 100
_FRAME_COPY_COUNTS = {97: 0, 98: 2}
"""Maps a tick of the error period to how often its frames are sent: one tick's are lost, and one's are duplicated."""


class _WaveformMeter(NamedTuple):
    encoder: FrameEncoder
    samples: np.ndarray
    """The voltage and the current, with shape (2, samples). They are sent repeatedly."""


def _simulate_waveform_meter(meter_index, seed):
    runs = simulate_switching_runs(_WAVEFORM_DURATION_S, seed + meter_index, 1.5)
    samples = simulate_samples(runs, _WAVEFORM_DURATION_S, _SAMPLE_RATE_HZ, seed=meter_index)
    return _WaveformMeter(FrameEncoder(_SAMPLE_RATE_HZ, from_epoch_ms(_START_MS)), np.array(samples))


class LoadGenerator:
    """Runs one thread that sends the load, and one that copies every agent's input topic into `recorded_inputs`."""

    def __init__(self, deployment, seed):
        self._deployment = deployment
        self._fleet = SimulatedFleet(POWER_METER_COUNT, _POWER_CADENCE_S, _START_MS, seed)
        self._waveform_meters = [_simulate_waveform_meter(index, seed) for index in range(WAVEFORM_METER_COUNT)]
        self._billed_sales = iter(simulate_sales("billed", 1980 * 12, 500, seed))
        input_topics = [agent_spec.input_topic for agent_spec in AGENT_SPECS]
        self.recorded_inputs = {
            topic: [RecordBatch([], [], [], []) for _ in deployment.list_partitions(topic)] for topic in input_topics
        }
        """Maps each input topic to one `RecordBatch` per partition."""

        self._producer = deployment.create_producer(**FAST_RECONNECT_OPTIONS)
        self._producer_lock = threading.Lock()
        self._sent_count = 0
        self._acknowledged_count = 0
        self._stop_sending_event = threading.Event()
        self._stop_recording_event = threading.Event()
        self._sender_thread = threading.Thread(target=self._send_until_stopped, daemon=True)
        self._recorder_thread = threading.Thread(target=self._record_until_stopped, daemon=True)
        self._sender_thread.start()
        self._recorder_thread.start()

    def send_records(self, records, topic=Topic.AGGREGATE_POWER):
        topic_name = self._deployment.settings.get_topic_name(topic)
        with self._producer_lock:
            for key, value in records:
                self._producer.produce(topic_name, value, key, on_delivery=self._count_acknowledgement)
                self._sent_count += 1
            self._producer.poll(0)

    def send_billed_sales(self, month_count=1):
        records = [(None, msgspec.json.encode(sales)) for sales in islice(self._billed_sales, month_count)]
        self.send_records(records, Topic.BILLED_SALES)

    def _count_acknowledgement(self, error, _message):
        if error is None:
            self._acknowledged_count += 1

    def _send_until_stopped(self):
        for tick in count():
            self._send_power_readings(tick)
            self._send_energy_readings(tick)
            self._send_waveform_frames(tick)
            if tick % _TICKS_PER_BILLED_MONTH == 0:
                self.send_billed_sales(_INITIAL_BILLED_MONTH_COUNT if tick == 0 else 1)
            if self._stop_sending_event.wait(_TICK_INTERVAL_S):
                return

    def _send_power_readings(self, tick):
        records = encode_readings(self._fleet.generate_readings(tick, 1))
        outage_index = tick // _TICKS_PER_OUTAGE
        self.send_records(
            record
            for meter_index, record in enumerate(records)
            if (outage_index + meter_index) % _METERS_PER_OUTAGE != 0
        )

    def _send_energy_readings(self, tick):
        """Send one hour of each interval meter and register meter, and the weather once in 24 ticks.

        One in ten readings is for an earlier hour, which leaves a gap and gives a late reading or a correction.
        """
        rng = np.random.default_rng(tick)
        for meter_index in range(_ENERGY_METER_COUNT):
            delay_h = int(rng.choice([0, 2, 30], p=[0.9, 0.05, 0.05]))
            hour = tick - delay_h
            timestamp = from_epoch_ms(_ENERGY_START_MS + _HOUR_MS * hour)
            meter_id = f"slow-{meter_index}"
            if meter_index % 2 == 1:
                reading = PowerRecord(meter_id, timestamp, energy_kwh=round(rng.exponential(1), 3))
            else:
                reading = PowerRecord(meter_id, timestamp, register_kwh=900.0 + hour)
            self.send_records(encode_keyed_records([reading]))
            if meter_index == 0 and tick % 24 == 0:
                weather = DailyWeather("all", timestamp.date(), round(rng.uniform(0, 20), 1))
                self.send_records([(None, msgspec.json.encode(weather))], Topic.DAILY_WEATHER)

    def _send_waveform_frames(self, tick):
        sample_indices = range(tick * _SAMPLES_PER_TICK, (tick + 1) * _SAMPLES_PER_TICK)
        for meter_index, meter in enumerate(self._waveform_meters):
            voltage, current = meter.samples.take(sample_indices, axis=1, mode="wrap")
            frames = meter.encoder.encode(voltage, current)
            # The phase shift makes different meters lose and duplicate frames at different ticks.
            error_phase = (tick + 13 * meter_index) % _FRAME_ERROR_PERIOD_TICKS
            copy_count = _FRAME_COPY_COUNTS.get(error_phase, 1)
            key = b"wave-%d" % meter_index
            self.send_records([(key, frame) for frame in frames * copy_count], Topic.METER_SAMPLES)

    def _record_until_stopped(self):
        batches_by_partition = {
            (self._deployment.settings.get_topic_name(topic), partition): batch
            for topic, batches in self.recorded_inputs.items()
            for partition, batch in enumerate(batches)
        }
        consumer = self._deployment.create_consumer(**FAST_RECONNECT_OPTIONS, **{"fetch.wait.max.ms": 200})
        consumer.assign([TopicPartition(topic_name, partition, 0) for topic_name, partition in batches_by_partition])
        while not self._stop_recording_event.is_set():
            for message in consumer.consume(num_messages=5000, timeout=0.3):
                if message.error():
                    continue
                batch = batches_by_partition[message.topic(), message.partition()]
                _, timestamp_ms = message.timestamp()
                batch.keys.append(message.key())
                batch.values.append(message.value())
                batch.received_ms.append(timestamp_ms)
                batch.offsets.append(message.offset())  # This comes last, because other threads wait for it.
        consumer.close()

    def stop_sending(self):
        """Stop the load, and assert that the broker has acknowledged every record."""
        self._stop_sending_event.set()
        self._sender_thread.join()
        unsent_count = self._producer.flush(KAFKA_TIMEOUT_S)
        assert unsent_count == 0
        assert self._acknowledged_count == self._sent_count

    def wait_until_recorded(self):
        """Wait until `recorded_inputs` ends with the last committed record of every partition."""
        for topic in self.recorded_inputs:
            self._wait_until_topic_recorded(topic)

    def _wait_until_topic_recorded(self, topic):
        batches = self.recorded_inputs[topic]
        last_offsets = {message.partition(): message.offset() for message in self._deployment.read_messages(topic)}

        def is_recorded():
            return all(batches[partition].offsets[-1:] == [offset] for partition, offset in last_offsets.items())

        wait_until(is_recorded)

    def close(self):
        self._stop_sending_event.set()
        self._stop_recording_event.set()
        self._recorder_thread.join()
