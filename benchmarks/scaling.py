"""Measure CPU time at 0.01, 1 and 10 times a baseline input size: python -m benchmarks.scaling [--write] [PART...]"""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import uvloop

from wattsift.processors.core.processor import KeyValue
from wattsift.reports.disaggregation import disaggregate
from wattsift.schemas.topics import Topic
from wattsift.streams.publish import open_publisher, publish_records
from wattsift.streams.replay.run import replay
from wattsift.streams.settings import Settings

from .harness import BenchmarkEnvironment, measure_backlog, run_stack_benchmarks, time_command
from .other_workloads import OTHER_WORKLOADS
from .reading_workloads import FLEET_WORKLOAD, READING_WORKLOADS, ReadingWorkload


class _InterfaceCpuTimes(NamedTuple):
    """The CPU time of each interface for one input. The last three fields are None for a single-partition workload."""

    worker_s: float
    replay_s: float
    publish_command_s: float | None = None
    disaggregate_command_s: float | None = None
    disaggregate_call_s: float | None = None


_INTERFACE_LABELS = ("Worker", "`replay`", "`publish`", "`disaggregate`", "Its Python call")
"""The column headers for the fields of `_InterfaceCpuTimes`."""


def _compute_input_sizes(baseline_size: int) -> list[int]:
    return [baseline_size // 100, baseline_size, 10 * baseline_size]


def _format_cell(cpu_times_s: Sequence[float | None]) -> str:
    """Format the three `cpu_times_s` and the ratio of the last two. Return "" if the last two were not measured."""
    small_s, baseline_s, large_s = cpu_times_s
    if not baseline_s or not large_s:
        return ""
    return f"{small_s:.1f}, {baseline_s:.1f}, {large_s:.1f}: **{large_s / baseline_s:.1f}x**"


async def _publish_to_first_partition(settings: Settings, records: list[KeyValue]) -> None:
    async with open_publisher(settings) as publisher:
        await publisher.send_to_partition(0, records)


def _measure_interfaces(
    environment: BenchmarkEnvironment, workload: ReadingWorkload, row_count: int
) -> _InterfaceCpuTimes:
    """Process `row_count` readings of `workload` through each interface, and return the CPU times."""
    rules_path = environment.directory / "rules.toml"
    rules_path.write_text(workload.rules_toml)
    settings = environment.create_isolated_topics().model_copy(update={"rules": rules_path})
    if workload.is_single_partition:
        uvloop.run(_publish_to_first_partition(settings, workload.build_records(row_count)))
    else:
        publish_records(settings, Topic.AGGREGATE_POWER, workload.build_records(row_count))

    worker_s = measure_backlog(environment, settings).cpu_until_exit_s
    start_cpu_s = time.process_time()
    replay(settings, environment.directory / settings.group_id)
    replay_s = time.process_time() - start_cpu_s
    if workload.is_single_partition:
        return _InterfaceCpuTimes(worker_s, replay_s)

    readings_path = environment.directory / "readings.csv"
    output_directory = environment.directory / "out"
    workload.build_table(row_count).write_csv(readings_path)
    connection_flags = environment.get_connection_flags(environment.create_isolated_topics())
    publish_timing = time_command("publish", readings_path, *connection_flags)
    disaggregate_timing = time_command("disaggregate", readings_path, "--out", output_directory, "--rules", rules_path)
    start_cpu_s = time.process_time()
    disaggregate(readings_path, output_directory, rules=rules_path)
    disaggregate_call_s = time.process_time() - start_cpu_s
    return _InterfaceCpuTimes(
        worker_s=worker_s,
        replay_s=replay_s,
        publish_command_s=publish_timing.cpu_s,
        disaggregate_command_s=disaggregate_timing.cpu_s,
        disaggregate_call_s=disaggregate_call_s,
    )


def benchmark_reading_workloads(environment: BenchmarkEnvironment) -> Iterator[str]:
    # This warm-up run loads the modules and kernels, which would otherwise be included in the first measurement.
    _measure_interfaces(environment, FLEET_WORKLOAD, row_count=1000)
    column_headers = ["Readings", "Baseline size", *_INTERFACE_LABELS]
    yield f"| {' | '.join(column_headers)} |"
    yield "|---" * len(column_headers) + "|"
    for workload in READING_WORKLOADS:
        row_counts = _compute_input_sizes(workload.baseline_row_count)
        cpu_times_by_size = [_measure_interfaces(environment, workload, row_count) for row_count in row_counts]
        cells = [_format_cell(interface_times_s) for interface_times_s in zip(*cpu_times_by_size, strict=True)]
        yield f"| {workload.name} | {workload.baseline_row_count:,} | {' | '.join(cells)} |"


def benchmark_other_workloads(environment: BenchmarkEnvironment) -> Iterator[str]:
    yield ""
    yield "| Other work | Baseline size | |"
    yield "|---|---|---|"
    for workload in OTHER_WORKLOADS:
        input_sizes = _compute_input_sizes(workload.baseline_size)
        cpu_times_s = [workload.measure_cpu_seconds(environment, input_size) for input_size in input_sizes]
        yield f"| {workload.name} | {workload.baseline_size:,} {workload.size_unit} | {_format_cell(cpu_times_s)} |"


if __name__ == "__main__":
    run_stack_benchmarks(
        __doc__, "scaling", {"readings": benchmark_reading_workloads, "others": benchmark_other_workloads}
    )
