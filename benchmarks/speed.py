"""Measure throughput, latency and memory, and compare with peers: python -m benchmarks.speed [--write] [PART...]"""

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median

from confluent_kafka import Producer

from wattsift.models.power.fleet import SimulatedFleet
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.clients import create_redis_client
from wattsift.streams.publish import encode_readings, publish_readings
from wattsift.streams.replay.run import replay
from wattsift.streams.settings import Settings

from .harness import (
    FILE_START_MS,
    QUARTER_HOUR_ENERGY_KWH,
    SAMPLE_RATE_HZ,
    START_MS,
    BenchmarkEnvironment,
    StackBenchmark,
    append_readings_csv,
    measure_backlog,
    run_stack_benchmarks,
    time_command,
    wait_until_consumed,
)
from .live_load import METER_COUNT, READINGS_PER_SECOND, get_redis_memory_mb, measure_live_load
from .sales import measure_forecast_speed

_PEERS_DIRECTORY = Path(__file__).parent / "peers"
_REPEAT_COUNT = 3

# The JSON backlog has one reading per record.
_JSON_METER_COUNT = 5000
_JSON_CADENCE_S = 30
_JSON_READINGS_PER_METER = 400
_JSON_READING_COUNT = _JSON_METER_COUNT * _JSON_READINGS_PER_METER

_PACKED_METER_COUNT = 2000
_PACKED_READINGS_PER_METER = 5000
_PACKED_READING_COUNT = _PACKED_METER_COUNT * _PACKED_READINGS_PER_METER

# The per-reading Faust agent is too slow for the whole backlog.
_FAUST_READING_COUNT = 10_000


def _format_row(workload_label: str, result_text: str) -> str:
    return f"| {workload_label} | {result_text} |"


def _format_throughput(rates: Sequence[float], quix_rates: Sequence[float]) -> str:
    """Return the median and the range of `rates`, and the ratio to the median of `quix_rates`."""
    range_text = f" ({min(rates):,.0f} to {max(rates):,.0f})" if len(rates) > 1 else ""
    ratio = median(rates) / median(quix_rates)
    return f"{median(rates):,.0f} readings per CPU second{range_text}; **{ratio:.2f}x** Quix"


def _measure_replay_rate(environment: BenchmarkEnvironment, settings: Settings, reading_count: int) -> float:
    """Return `reading_count` divided by the CPU seconds of `replay(settings)` from its first record to its last."""
    cpu_times_s: list[float] = []
    output_directory = environment.directory / settings.group_id
    replay(settings, output_directory, on_progress=lambda *_: cpu_times_s.append(time.process_time()))
    return reading_count / (cpu_times_s[-1] - cpu_times_s[0])


def _measure_peer_rate(
    environment: BenchmarkEnvironment, peer_name: str, settings: Settings, reading_count: int
) -> float:
    """Return the readings per CPU second of the script `peer_name`, over the first `reading_count` readings."""
    topic_name = settings.get_topic_name(Topic.AGGREGATE_POWER)
    state_directory = environment.directory / f"{peer_name}-{topic_name}"
    arguments = [
        _PEERS_DIRECTORY / f"{peer_name}.py",
        settings.kafka_bootstrap,
        topic_name,
        state_directory,
        str(reading_count),
        environment.stack.redis_url,
    ]
    with environment.spawn_child(arguments) as peer:
        peer.wait_for_log_text("started")
        start_cpu_s = peer.get_cpu_seconds()
        peer.wait_for_log_text("done")
        return reading_count / (peer.get_cpu_seconds() - start_cpu_s)


def benchmark_backlogs(environment: BenchmarkEnvironment) -> Iterator[str]:
    """Yield Markdown rows with the throughput of the worker, `replay` and the peers on the broker of `environment`."""
    json_rates = []
    replay_rates = []
    packed_rates = []
    quix_rates = []
    faust_rates = []
    for repeat_index in range(_REPEAT_COUNT):
        settings = environment.publish_backlog(_JSON_METER_COUNT, _JSON_CADENCE_S, _JSON_READINGS_PER_METER)
        json_rates.append(_JSON_READING_COUNT / measure_backlog(environment, settings).cpu_until_commit_s)
        replay_rates.append(_measure_replay_rate(environment, settings, _JSON_READING_COUNT))
        quix_rates.append(_measure_peer_rate(environment, "quix_state", settings, _JSON_READING_COUNT))
        if repeat_index == 0:
            faust_rates.append(_measure_peer_rate(environment, "faust_per_reading", settings, _FAUST_READING_COUNT))

        settings = environment.publish_backlog(
            _PACKED_METER_COUNT, cadence_s=6, readings_per_meter=_PACKED_READINGS_PER_METER, readings_per_record=50
        )
        packed_rates.append(_PACKED_READING_COUNT / measure_backlog(environment, settings).cpu_until_commit_s)

    rates_by_workload = {
        "**wattsift**, one JSON reading a record, 5,000 meters at 30 s": json_rates,
        "**wattsift**, `replay` of the same records": replay_rates,
        "**wattsift**, 50 readings a record, 2,000 meters at 6 s": packed_rates,
        "Quix Streams on the same JSON records: one state update each, no model, no changelog": quix_rates,
        "Faust on the same JSON records: a Redis list and a torch call each": faust_rates,
    }
    for workload_label, rates in rates_by_workload.items():
        yield _format_row(workload_label, _format_throughput(rates, quix_rates))


def benchmark_intervals(environment: BenchmarkEnvironment) -> Iterator[str]:
    """Yield Markdown rows with a worker's throughput and memory on interval readings.

    The first worker consumes 50 readings per record. The second recovers that state and consumes 1 reading per record.
    """
    settings = environment.create_isolated_topics()
    fleet = SimulatedFleet(METER_COUNT, cadence_s=900, start_ms=START_MS)
    redis = create_redis_client(settings)
    redis.flushall()
    for first_index, readings_per_meter, readings_per_record in ((0, 300, 50), (300, 12, 1)):
        for start_index in range(first_index, first_index + readings_per_meter, readings_per_record):
            intervals = (
                fleet.generate_readings(start_index, readings_per_record)
                .select("meter_id", "time_ms", energy_kwh=QUARTER_HOUR_ENERGY_KWH)
                .sort("meter_id", maintain_order=True)
                .with_columns(interval_s=900.0)
            )
            publish_readings(settings, intervals, readings_per_record)
        usage = measure_backlog(environment, settings)
        yield _format_row(
            f"{readings_per_meter} quarter-hours of energy from each of {METER_COUNT:,} meters, "
            f"{readings_per_record} a record",
            f"{METER_COUNT * readings_per_meter / usage.cpu_until_commit_s:,.0f} readings per CPU second; "
            f"worker's peak {usage.peak_memory_mb:.0f} MB, Redis {get_redis_memory_mb(redis):.0f} MB",
        )


def benchmark_waveforms(environment: BenchmarkEnvironment) -> Iterator[str]:
    meter_count = 128
    duration_s = 300
    for samples_per_frame in (6400, 640):
        settings = environment.publish_waveform_backlog(meter_count, duration_s, samples_per_frame)
        real_time_factor = meter_count * duration_s / measure_backlog(environment, settings).cpu_until_commit_s
        frame_duration_s = samples_per_frame / SAMPLE_RATE_HZ
        yield _format_row(
            f"Waveforms at 6.4 kHz in frames of {frame_duration_s:g} s, {meter_count} meters, and their power readings",
            f"{real_time_factor:,.0f}x real time per core",
        )


def benchmark_live_load(environment: BenchmarkEnvironment) -> Iterator[str]:
    result = measure_live_load(environment)
    yield _format_row(
        f"Live, {READINGS_PER_SECOND:,} readings a second, 8 partitions: CPU",
        f"{result.cpu_utilization:.1%} of a core",
    )
    yield _format_row(
        "Live: from produce until a subscriber has the committed event",
        f"p50 {result.p50_latency_ms:.0f} ms, p99 {result.p99_latency_ms:.0f} ms, over {result.event_count:,} events",
    )
    yield _format_row(
        f"Memory at {METER_COUNT:,} meters",
        f"worker's peak {result.worker_memory_mb:.0f} MB, Redis {result.redis_memory_mb:.0f} MB",
    )
    yield _format_row(
        f"From `kill -9` until every partition has output again, {METER_COUNT:,} meters",
        f"{result.failover_s:.1f} s",
    )


def benchmark_two_workers(environment: BenchmarkEnvironment) -> Iterator[str]:
    result = measure_live_load(environment, worker_count=2)
    yield _format_row(
        "The same live load on two workers",
        f"{result.cpu_utilization:.1%} of a core in all, p99 {result.p99_latency_ms:.0f} ms; the larger peak is "
        f"{result.worker_memory_mb:.0f} MB; one takes over from the other in {result.failover_s:.1f} s",
    )
    one_worker_rate = _measure_wall_clock_rate(environment, worker_count=1)
    two_worker_rate = _measure_wall_clock_rate(environment, worker_count=2)
    yield _format_row(
        "The JSON backlog by the clock, with the broker on the same cores",
        f"one worker {one_worker_rate:,.0f} readings a second, two {two_worker_rate:,.0f}: "
        f"{two_worker_rate / one_worker_rate:.2f}x",
    )


def _measure_wall_clock_rate(environment: BenchmarkEnvironment, worker_count: int) -> float:
    """Return the readings per second of wall-clock time at which `worker_count` workers consume the JSON backlog."""
    settings = environment.create_isolated_topics()
    fleet = SimulatedFleet(_JSON_METER_COUNT, _JSON_CADENCE_S, START_MS)
    topic_name = settings.get_topic_name(Topic.AGGREGATE_POWER)
    producer = Producer({"bootstrap.servers": settings.kafka_bootstrap, "transactional.id": topic_name})
    chunk_readings_per_meter = 10
    with environment.spawn_workers(settings, worker_count) as workers:
        # The backlog is one transaction, so that it becomes visible to all the running workers at the same time.
        producer.init_transactions()
        producer.begin_transaction()
        for start_index in range(0, _JSON_READINGS_PER_METER, chunk_readings_per_meter):
            for key, value in encode_readings(fleet.generate_readings(start_index, chunk_readings_per_meter)):
                producer.produce(topic_name, value, key)
            producer.flush()
        producer.commit_transaction()
        start_s = time.perf_counter()
        wait_until_consumed(workers[0], settings)
        return _JSON_READING_COUNT / (time.perf_counter() - start_s)


def _measure_median_elapsed_s(*command_arguments: str | Path) -> float:
    return median(time_command(*command_arguments).elapsed_s for _ in range(_REPEAT_COUNT))


def benchmark_files(environment: BenchmarkEnvironment) -> Iterator[str]:
    yield _format_row("`wattsift --help`", f"{_measure_median_elapsed_s('--help'):.2f} s")
    path = environment.directory / "readings.csv"
    for meter_count, readings_per_meter in ((1, 1000), (1, 3_000_000), (5000, 600)):
        fleet = SimulatedFleet(meter_count, cadence_s=30, start_ms=FILE_START_MS)
        readings = fleet.generate_readings(0, readings_per_meter)
        with path.open("wb") as file:
            append_readings_csv(readings, file)
        elapsed_s = _measure_median_elapsed_s("disaggregate", path, "--out", environment.directory / "out")
        result_text = f"{elapsed_s:.1f} s"
        if readings.height > 1000:  # start-up dominates the time of a smaller file, so its rate would be misleading
            result_text += f", {readings.height / elapsed_s:,.0f} rows a second"
        yield _format_row(
            f"`disaggregate` on a CSV of {readings.height:,} rows, {meter_count:,} meter(s) at 30 s, with start-up",
            result_text,
        )


def benchmark_forecasts(_environment: BenchmarkEnvironment) -> Iterator[str]:
    workload_label, result_text = measure_forecast_speed(Path(os.environ["WATTSIFT_DATA"]))
    yield _format_row(workload_label, result_text)


_BENCHMARKS: dict[str, StackBenchmark] = {
    "backlogs": benchmark_backlogs,
    "intervals": benchmark_intervals,
    "waveforms": benchmark_waveforms,
    "live": benchmark_live_load,
    "two_workers": benchmark_two_workers,
    "files": benchmark_files,
    "forecasts": benchmark_forecasts,
}

if __name__ == "__main__":
    run_stack_benchmarks(__doc__, "speed", _BENCHMARKS, header_lines=["| Work | Result |", "|---|---|"])
