"""Measure workers under a steady load of 10,000 readings per second from 100,000 meters, and then their failover.

A round is one reading of every meter.
"""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl
import psutil
from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition
from redis import Redis

from wattsift.models.power.fleet import SimulatedFleet
from wattsift.processors.core.processor import KeyValue
from wattsift.schemas.events import ApplianceEvent
from wattsift.schemas.times import to_epoch_ms
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.clients import create_redis_client
from wattsift.streams.publish import encode_readings, publish_readings
from wattsift.streams.settings import Settings

from .harness import PARTITION_COUNT, START_MS, BenchmarkEnvironment, ChildProcess, wait_until_consumed

METER_COUNT = 100_000
READINGS_PER_SECOND = 10_000

_CADENCE_MS = 30_000
_METER_ID_PREFIX = "sim-"
_WARM_UP_ROUND_COUNT = 90
_STEADY_ROUND_COUNT = 6
_FAILOVER_ROUND_COUNT = 3
_STAGGER_ROUND_COUNT = 30
_RECORDS_PER_BURST = 50
_PAUSE_S = 2
_KILL_DELAY_S = 3


@dataclass(frozen=True)
class LiveLoadResult:
    cpu_utilization: float
    """The CPU time of all workers, as a fraction of one core."""
    p50_latency_ms: float
    p99_latency_ms: float
    event_count: int
    worker_memory_mb: float
    """The highest peak memory of any worker."""
    redis_memory_mb: float
    failover_s: float
    """The time from `kill -9` until every partition has new output. A single worker is restarted immediately."""


class _ReceivedEvent(NamedTuple):
    """A committed record of the events topic. Its times are in seconds since the Unix epoch."""

    receive_time_s: float
    partition: int
    produce_time_s: float
    value: bytes


def get_redis_memory_mb(redis: Redis) -> float:
    return redis.info("memory")["used_memory_rss"] / 1e6


def measure_live_load(environment: BenchmarkEnvironment, worker_count: int = 1) -> LiveLoadResult:
    """Run `worker_count` workers under the steady load, and then kill the first while the load continues.

    Event time runs at three times real time, so that every reading advances the model by one step.
    """
    settings = environment.create_isolated_topics()
    fleet = SimulatedFleet(METER_COUNT, _CADENCE_MS // 1000, START_MS)
    warm_up_readings = _generate_warm_up_readings(fleet)
    redis = create_redis_client(settings)
    redis.flushall()
    with ThreadPoolExecutor() as executor:
        with environment.spawn_workers(settings, worker_count) as workers:
            # 1. Initialise the state of every meter with the warm-up readings.
            publish_readings(settings, warm_up_readings, pack=_WARM_UP_ROUND_COUNT)
            wait_until_consumed(workers[0], settings)
            records = encode_readings(
                fleet.generate_readings(_WARM_UP_ROUND_COUNT, _STEADY_ROUND_COUNT + _FAILOVER_ROUND_COUNT)
            )
            steady_record_count = _STEADY_ROUND_COUNT * METER_COUNT
            stop_event = Event()
            consumer_future = executor.submit(_consume_events, settings, stop_event)
            try:
                # 2. Measure the CPU time and the memory under the steady load.
                time.sleep(_PAUSE_S)  # the consumer must have found the end offsets before the first event
                start_cpu_s = _sum_cpu_seconds(workers)
                start_time_s = time.time()
                burst_send_times_s = _produce_at_fixed_rate(settings, records[:steady_record_count])
                cpu_utilization = (_sum_cpu_seconds(workers) - start_cpu_s) / (time.time() - start_time_s)
                time.sleep(_PAUSE_S)
                worker_memory_mb = max(worker.get_peak_memory_mb() for worker in workers)
                redis_memory_mb = get_redis_memory_mb(redis)

                # 3. Kill the first worker under load, and wait until `successor_worker` has no consumer lag.
                producer_future = executor.submit(_produce_at_fixed_rate, settings, records[steady_record_count:])
                time.sleep(_KILL_DELAY_S)
                workers[0].process.kill()
                kill_time_s = time.time()
                psutil.wait_procs([workers[0].process])
                successor_context = nullcontext(workers[1]) if worker_count > 1 else environment.spawn_worker(settings)
                with successor_context as successor_worker:
                    producer_future.result()
                    wait_until_consumed(successor_worker, settings)
            finally:
                stop_event.set()
        received_events = consumer_future.result()

    latencies_ms = []
    resume_times_s_by_partition: dict[int, float] = {}
    for received_event, record_index in _match_triggering_records(received_events):
        if record_index < steady_record_count:
            send_time_s = burst_send_times_s[record_index // _RECORDS_PER_BURST]
            latencies_ms.append(1000 * (received_event.receive_time_s - send_time_s))
        elif received_event.produce_time_s > kill_time_s:
            resume_times_s_by_partition.setdefault(received_event.partition, received_event.receive_time_s)
    last_resume_time_s = max(resume_times_s_by_partition[partition_index] for partition_index in range(PARTITION_COUNT))
    p50_latency_ms, p99_latency_ms = np.percentile(latencies_ms, [50, 99])
    return LiveLoadResult(
        cpu_utilization=cpu_utilization,
        p50_latency_ms=p50_latency_ms,
        p99_latency_ms=p99_latency_ms,
        event_count=len(latencies_ms),
        worker_memory_mb=worker_memory_mb,
        redis_memory_mb=redis_memory_mb,
        failover_s=last_resume_time_s - kill_time_s,
    )


def _generate_warm_up_readings(fleet: SimulatedFleet) -> pl.DataFrame:
    """Return the readings of `fleet` for the first `_WARM_UP_ROUND_COUNT` rounds, sorted by `meter_id`.

    The meters start in different rounds, as in a real fleet, so that every round settles an equal share of the windows.
    """
    meter_index = pl.col("meter_id").str.slice(len(_METER_ID_PREFIX)).cast(pl.Int64)
    first_reading_ms = START_MS + meter_index % _STAGGER_ROUND_COUNT * _CADENCE_MS
    readings = fleet.generate_readings(0, _WARM_UP_ROUND_COUNT).filter(pl.col("time_ms") >= first_reading_ms)
    return readings.sort("meter_id", maintain_order=True)


def _sum_cpu_seconds(workers: Sequence[ChildProcess]) -> float:
    return sum(worker.get_cpu_seconds() for worker in workers)


def _match_triggering_records(received_events: Sequence[_ReceivedEvent]) -> Iterator[tuple[_ReceivedEvent, int]]:
    """Yield each of `received_events` with the index of its triggering record. Index 0 is the first after warm-up."""
    for received_event in received_events:
        event = msgspec.json.decode(received_event.value, type=ApplianceEvent)
        detection_round_index = (to_epoch_ms(event.detected_at) - START_MS) // _CADENCE_MS
        # The reading at `detected_at` stays in the reorder buffer until the next reading ends its grace period.
        trigger_round_index = detection_round_index + 1 - _WARM_UP_ROUND_COUNT
        meter_index = int(event.meter_id.removeprefix(_METER_ID_PREFIX))
        yield received_event, trigger_round_index * METER_COUNT + meter_index


def _produce_at_fixed_rate(settings: Settings, records: list[KeyValue]) -> list[float]:
    """Send `records` in bursts at READINGS_PER_SECOND, and return the time at which each burst was started."""
    producer = Producer({"bootstrap.servers": settings.kafka_bootstrap, "partitioner": "murmur2_random"})
    topic_name = settings.get_topic_name(Topic.AGGREGATE_POWER)
    producer.list_topics(topic_name)  # the first burst must not wait for the connection and the metadata
    burst_send_times_s = []
    start_time_s = time.time()
    for start_index in range(0, len(records), _RECORDS_PER_BURST):
        scheduled_time_s = start_time_s + start_index / READINGS_PER_SECOND
        time.sleep(max(scheduled_time_s - time.time(), 0))
        burst_send_times_s.append(time.time())
        for key, value in records[start_index : start_index + _RECORDS_PER_BURST]:
            producer.produce(topic_name, value, key)
        producer.poll(0)
    producer.flush()
    return burst_send_times_s


def _consume_events(settings: Settings, stop_event: Event) -> list[_ReceivedEvent]:
    """Return the records that are committed to the events topic of `settings` from now until `stop_event` is set."""
    consumer = Consumer(
        {"bootstrap.servers": settings.kafka_bootstrap, "group.id": "latency", "fetch.wait.max.ms": 100}
    )
    topic_name = settings.get_topic_name(Topic.APPLIANCE_EVENTS)
    consumer.assign(
        [TopicPartition(topic_name, partition_index, OFFSET_END) for partition_index in range(PARTITION_COUNT)]
    )
    received_events = []
    while not stop_event.is_set():
        message = consumer.poll(0.1)
        if message is None:
            continue
        receive_time_s = time.time()
        _, produce_time_ms = message.timestamp()
        partition_index = message.partition()
        value = message.value()
        if partition_index is None or value is None:
            raise RuntimeError(f"Consuming {topic_name} failed: {message.error()}")
        received_events.append(_ReceivedEvent(receive_time_s, partition_index, produce_time_ms / 1000, value))
    consumer.close()
    return received_events
