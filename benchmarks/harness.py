"""Shared benchmark infrastructure: isolated topics, child processes, CPU time measurement and the command line."""

import argparse
import os
import platform
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple
from uuid import uuid4

import numpy as np
import polars as pl
import psutil
from kafka.admin import OffsetSpec
from kafka.structs import TopicPartition

from wattsift.infra.local import LocalStack, local_stack
from wattsift.infra.processes import read_log_tail, spawn_process, stop_process
from wattsift.models.power.fleet import SimulatedFleet
from wattsift.models.waveform.simulation import simulate_samples, simulate_switching_runs
from wattsift.schemas.frames import FrameEncoder
from wattsift.schemas.times import from_epoch_ms
from wattsift.schemas.topics import Topic
from wattsift.streams.kafka.clients import open_kafka_admin
from wattsift.streams.publish import publish_readings, publish_records
from wattsift.streams.settings import Settings
from wattsift.streams.topics import create_topics

START_MS = 1_767_225_600_000  # 2026-01-01
FILE_START_MS = START_MS - 10**11
"""The start time of simulated readings files: three years before START_MS, so that no reading is in the future."""
PARTITION_COUNT = 8
SAMPLE_RATE_HZ = 6400
DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"

ISO_TIMESTAMP = pl.col("time_ms").cast(pl.Datetime("ms")).dt.strftime("%Y-%m-%dT%H:%M:%SZ").alias("timestamp")
"""Converts the column `time_ms` of simulated readings to the column `timestamp` of a file."""
QUARTER_HOUR_ENERGY_KWH = pl.col("watts") / 4000
"""Converts the column `watts` of simulated readings to the energy of 15 minutes."""

_READINGS_PER_CHUNK = 200_000
_WAVEFORM_HOME_COUNT = 8
_VOLTS_PER_UNIT = 0.02
_AMPERES_PER_UNIT = 0.002
_ASSIGNMENT_LOG_MESSAGE = "Partitions assigned"


@dataclass
class ChildProcess:
    process: psutil.Process
    log_path: Path

    def get_cpu_seconds(self) -> float:
        """Return the user and system CPU time of all the process's threads."""
        cpu_times = self.process.cpu_times()
        return cpu_times.user + cpu_times.system

    def get_peak_memory_mb(self) -> float:
        """Return the peak resident set size of the process."""
        status_text = Path(f"/proc/{self.process.pid}/status").read_text()
        peak_kib = int(status_text.split("VmHWM:")[1].split()[0])
        return peak_kib * 1024 / 1e6

    def wait_until(self, condition: Callable[[], bool], timeout_s: float = 900, poll_interval_s: float = 0.01) -> None:
        """Poll `condition` until it is true. Raise RuntimeError if the process exits or `timeout_s` elapses first."""
        deadline = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline or self.process.status() == psutil.STATUS_ZOMBIE:
                raise RuntimeError(
                    f"Process {self.process.pid} exited, or the timeout of {timeout_s} s elapsed. Its log ends with:\n"
                    f"{read_log_tail(self.log_path)}"
                )
            time.sleep(poll_interval_s)

    def wait_for_log_text(self, text: str) -> None:
        self.wait_until(lambda: text in self.log_path.read_text())


@dataclass
class BenchmarkEnvironment:
    """A local Kafka broker and Redis server, and a temporary directory."""

    stack: LocalStack
    directory: Path

    def create_isolated_topics(self) -> Settings:
        """Create all topics under a unique prefix, and return the settings that select them."""
        settings = Settings(
            kafka_bootstrap=self.stack.kafka_bootstrap,
            redis_url=self.stack.redis_url,
            topic_prefix=f"bench-{uuid4().hex[:8]}.",
        )
        create_topics(settings, PARTITION_COUNT)
        return settings

    def publish_backlog(
        self, meter_count: int, cadence_s: int, readings_per_meter: int, readings_per_record: int = 1
    ) -> Settings:
        """Publish the power readings of `meter_count` simulated meters to new topics, and return their settings."""
        settings = self.create_isolated_topics()
        fleet = SimulatedFleet(meter_count, cadence_s, START_MS)
        # The readings are generated in chunks to bound the memory. A chunk has a whole number of records per meter.
        chunk_records_per_meter = max(_READINGS_PER_CHUNK // meter_count // readings_per_record, 1)
        chunk_readings_per_meter = chunk_records_per_meter * readings_per_record
        for start_index in range(0, readings_per_meter, chunk_readings_per_meter):
            readings = fleet.generate_readings(
                start_index, min(chunk_readings_per_meter, readings_per_meter - start_index)
            )
            publish_readings(settings, readings, readings_per_record)
        return settings

    def publish_waveform_backlog(self, meter_count: int, duration_s: int, samples_per_frame: int) -> Settings:
        """Publish `duration_s` of frames from `meter_count` meters to new topics, and return their settings."""
        settings = self.create_isolated_topics()
        frames_by_home = [_simulate_frames(duration_s, samples_per_frame, seed) for seed in range(_WAVEFORM_HOME_COUNT)]
        records = (
            (b"wave-%d" % meter_index, concurrent_frames[meter_index % _WAVEFORM_HOME_COUNT])
            for concurrent_frames in zip(*frames_by_home, strict=True)
            for meter_index in range(meter_count)
        )
        publish_records(settings, Topic.METER_SAMPLES, records)
        return settings

    @contextmanager
    def spawn_child(self, arguments: Sequence[str | Path]) -> Iterator[ChildProcess]:
        """Run Python with `arguments` for the duration of the context."""
        log_path = self.directory / f"{uuid4().hex}.log"
        process = spawn_process([sys.executable, *arguments], log_path)
        try:
            yield ChildProcess(psutil.Process(process.pid), log_path)
        finally:
            stop_process(process, timeout_s=30)

    def get_connection_flags(self, settings: Settings) -> list[str]:
        server_flags = ["--kafka-bootstrap", settings.kafka_bootstrap, "--redis-url", self.stack.redis_url]
        return [*server_flags, "--topic-prefix", settings.topic_prefix]

    def spawn_worker(self, settings: Settings) -> AbstractContextManager[ChildProcess]:
        rules_flags = ["--rules", settings.rules] if settings.rules else []
        return self.spawn_child(["-m", "wattsift.cli", "worker", *self.get_connection_flags(settings), *rules_flags])

    @contextmanager
    def spawn_workers(self, settings: Settings, worker_count: int) -> Iterator[list[ChildProcess]]:
        """Start `worker_count` workers, and yield them when each has recovered an equal share of the partitions."""
        expected_partition_count = PARTITION_COUNT // worker_count

        def is_worker_ready(worker: ChildProcess) -> bool:
            _, _, log_since_assignment = worker.log_path.read_text().rpartition(_ASSIGNMENT_LOG_MESSAGE)
            assigned_count = log_since_assignment.count("aggregate-power-")
            recovered_count = log_since_assignment.count("Partition recovered")
            return assigned_count == recovered_count == expected_partition_count

        with ExitStack() as exit_stack:
            workers = [exit_stack.enter_context(self.spawn_worker(settings)) for _ in range(worker_count)]
            workers[0].wait_until(lambda: all(map(is_worker_ready, workers)), poll_interval_s=0.1)
            yield workers


StackBenchmark = Callable[[BenchmarkEnvironment], Iterator[str]]
"""A benchmark that needs Kafka and Redis, and yields lines of Markdown."""


def _simulate_frames(duration_s: int, samples_per_frame: int, seed: int) -> list[bytes]:
    """Return `duration_s` of 16-bit frames of a simulated home with a switching event about every 10 s."""
    runs = simulate_switching_runs(duration_s, seed, mean_interval_s=10)
    voltage, current = simulate_samples(runs, duration_s, SAMPLE_RATE_HZ, noise_a=0.01, seed=seed)
    quantized_voltage = np.rint(voltage / _VOLTS_PER_UNIT).astype(np.int16)
    quantized_current = np.rint(current / _AMPERES_PER_UNIT).astype(np.int16)
    encoder = FrameEncoder(SAMPLE_RATE_HZ, from_epoch_ms(START_MS), _VOLTS_PER_UNIT, _AMPERES_PER_UNIT)
    return encoder.encode(quantized_voltage, quantized_current, samples_per_frame)


def wait_until_consumed(worker: ChildProcess, settings: Settings, topic: Topic = Topic.AGGREGATE_POWER) -> None:
    """Wait until the consumer group of `worker` has committed the current end offsets of `topic`."""
    partitions = [
        TopicPartition(settings.get_topic_name(topic), partition_index) for partition_index in range(PARTITION_COUNT)
    ]
    worker.wait_for_log_text(_ASSIGNMENT_LOG_MESSAGE)
    with open_kafka_admin(settings) as admin:
        end_offsets = admin.list_partition_offsets(dict.fromkeys(partitions, OffsetSpec.LATEST))

        def is_topic_consumed() -> bool:
            group_offsets = admin.list_group_offsets(settings.group_id)[settings.group_id]
            committed_offsets = {partition: group_offset.offset for partition, group_offset in group_offsets.items()}
            return all(
                committed_offsets.get(partition, 0) >= end_offset.offset
                for partition, end_offset in end_offsets.items()
            )

        worker.wait_until(is_topic_consumed, poll_interval_s=0.1)


class ResourceUsage(NamedTuple):
    """The resources that a worker used for a backlog. Both CPU times start at the partition assignment."""

    cpu_until_commit_s: float
    cpu_until_exit_s: float
    peak_memory_mb: float


def measure_backlog(environment: BenchmarkEnvironment, settings: Settings) -> ResourceUsage:
    """Return the resource usage of one worker in `environment` that consumes the input topics of `settings`."""
    earlier_children_cpu_s = _get_exited_children_cpu_seconds()
    with environment.spawn_worker(settings) as worker:
        worker.wait_for_log_text(_ASSIGNMENT_LOG_MESSAGE)
        cpu_at_assignment_s = worker.get_cpu_seconds()
        # The waveform agent publishes power readings, so its input must be consumed first.
        for topic in (Topic.METER_SAMPLES, Topic.AGGREGATE_POWER):
            wait_until_consumed(worker, settings, topic)
        cpu_at_commit_s = worker.get_cpu_seconds()
        peak_memory_mb = worker.get_peak_memory_mb()
    cpu_at_exit_s = _get_exited_children_cpu_seconds() - earlier_children_cpu_s
    return ResourceUsage(
        cpu_until_commit_s=cpu_at_commit_s - cpu_at_assignment_s,
        cpu_until_exit_s=cpu_at_exit_s - cpu_at_assignment_s,
        peak_memory_mb=peak_memory_mb,
    )


def _get_exited_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


class CommandTiming(NamedTuple):
    elapsed_s: float
    cpu_s: float


def time_command(*arguments: str | Path) -> CommandTiming:
    """Run `wattsift` with `arguments`, and return its wall-clock time and CPU time, including start-up."""
    start_s = time.perf_counter()
    earlier_children_cpu_s = _get_exited_children_cpu_seconds()
    subprocess.run([sys.executable, "-m", "wattsift.cli", *arguments], check=True, capture_output=True)
    return CommandTiming(
        elapsed_s=time.perf_counter() - start_s,
        cpu_s=_get_exited_children_cpu_seconds() - earlier_children_cpu_s,
    )


def append_readings_csv(readings: pl.DataFrame, file: BinaryIO) -> None:
    """Append the simulated `readings` to the CSV `file`, with a header if the file is empty."""
    readings.select("meter_id", ISO_TIMESTAMP, power_w="watts").write_csv(file, include_header=file.tell() == 0)


def describe_machine() -> str:
    model_match = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpu_model = model_match[1] if model_match else platform.machine()
    return f"{os.cpu_count()} cores of {cpu_model}, Python {platform.python_version()}"


def write_docs_section(page_file_name: str, section_name: str, section_text: str) -> None:
    """Replace the lines between the `section_name` markers in docs/`page_file_name` with `section_text`.

    The markers are `<!-- section_name -->` and `<!-- /section_name -->`.
    """
    path = DOCS_DIRECTORY / page_file_name
    start_marker = f"<!-- {section_name} -->\n"
    end_marker = f"<!-- /{section_name} -->"
    prefix, _, remainder = path.read_text().partition(start_marker)
    suffix = remainder[remainder.index(end_marker) :]
    path.write_text(f"{prefix}{start_marker}{section_text}\n{suffix}")


def _parse_command_line(usage: str | None, benchmark_names: Iterable[str], write_help: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=usage)
    parser.add_argument("names", nargs="*", metavar="PART", help=", ".join(benchmark_names))
    parser.add_argument("--write", action="store_true", help=write_help)
    return parser.parse_args()


def run_stack_benchmarks(
    usage: str | None,
    section_name: str,
    benchmarks: Mapping[str, StackBenchmark],
    header_lines: Sequence[str] = (),
) -> None:
    """Run the `benchmarks` that the command line names, or all of them, against a local Kafka and Redis.

    With `--write`, all `benchmarks` run, and `header_lines` and the benchmark output replace the section
    `section_name` of docs/benchmarks.md.
    """
    arguments = _parse_command_line(usage, benchmarks, "run every part, and rewrite the section in the docs")
    selected_names = arguments.names if arguments.names and not arguments.write else list(benchmarks)
    lines = [f"Measured on {describe_machine()}.", "", *header_lines]
    with TemporaryDirectory() as directory, local_stack(Path(directory)) as stack:
        environment = BenchmarkEnvironment(stack, Path(directory))
        for benchmark_name in selected_names:
            for line in benchmarks[benchmark_name](environment):
                lines.append(line)
                print(line, flush=True)
    if arguments.write:
        write_docs_section("benchmarks.md", section_name, "\n".join(lines))


def run_data_benchmarks(
    usage: str | None,
    page_file_name: str,
    benchmarks: Mapping[str, Callable[[Path], str]],
    optional_tasks: Mapping[str, Callable[[Path], None]] | None = None,
) -> None:
    """Run the `benchmarks` that the command line names, or all of them, on the data directory WATTSIFT_DATA.

    With `--write`, the text that a benchmark returns replaces the section of the same name in docs/`page_file_name`.
    The functions in `optional_tasks` run only if the command line names them.
    """
    functions_by_name = {**benchmarks, **(optional_tasks or {})}
    arguments = _parse_command_line(usage, functions_by_name, "rewrite the tables in the docs")
    for benchmark_name in arguments.names or benchmarks:
        section_text = functions_by_name[benchmark_name](Path(os.environ["WATTSIFT_DATA"]))
        if section_text:
            print(section_text, end="\n\n", flush=True)
            if arguments.write:
                write_docs_section(page_file_name, benchmark_name, section_text)
