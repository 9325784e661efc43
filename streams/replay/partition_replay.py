"""Replay one input partition of one agent into files, resuming from the checkpoint of an earlier run."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Struct

from ...processors.core.processor import Processor, ProcessorOutput, Snapshot, SnapshotTarget
from ...schemas.errors import WattsiftError
from ...schemas.topics import Topic
from ..kafka.partition_reader import open_partition_reader
from ..runtime.agent_specs import AgentSpec
from ..runtime.fetch_processing import FetchProcessor
from ..settings import Settings
from .plan import PartitionRange, Request, write_atomically

_CHECKPOINT_INTERVAL_S = 10
_MIN_INTERVAL_TO_DURATION_RATIO = 20
"""The minimum ratio of the checkpoint interval to the last checkpoint's duration. It limits the overhead to 5%."""


class ReplayCheckpoint(Struct):
    offset: int
    sizes: dict[Topic, int]
    """The size in bytes of each output file at `offset`."""
    header: bytes = b""
    """The snapshot header, which is empty for a stateless agent and for a completed range."""
    meters: dict[bytes, bytes] = msgspec.field(default_factory=dict)
    """The encoded state of each meter in the snapshot, by state key."""


class _EventTimeFields(Struct):
    """The fields that can hold the event time of an output record. The first that is present is used."""

    timestamp: datetime | None = None
    start: datetime | None = None
    month: str | None = None
    origin: str | None = None


_decode_event_time_fields = msgspec.json.Decoder(_EventTimeFields).decode


def get_result_topics(agent_spec: AgentSpec) -> tuple[Topic, ...]:
    """Return the topics that a replay of `agent_spec` writes. Its `downstream_topics` already have their records."""
    return *agent_spec.output_topics, Topic.DEAD_LETTERS


def get_partition_output_path(work_directory: Path, partition_range: PartitionRange, topic: Topic) -> Path:
    return work_directory / f"{partition_range.name}.{topic}.jsonl"


async def replay_partition(
    settings: Settings,
    request: Request,
    partition_range: PartitionRange,
    processor: Processor,
    work_directory: Path,
    on_offset: Callable[[int], None],
) -> None:
    """Process `partition_range` with a new `processor`, and call `on_offset` with each input offset that is reached."""
    agent_spec = partition_range.agent_spec
    checkpoint_path = work_directory / f"{partition_range.name}.state"
    with _open_output_files(work_directory, partition_range) as output_files:
        if checkpoint_path.exists():
            checkpoint = msgspec.msgpack.decode(checkpoint_path.read_bytes(), type=ReplayCheckpoint)
        else:
            checkpoint = ReplayCheckpoint(partition_range.start, sizes={})
        _restore_checkpoint(checkpoint, processor, output_files)
        on_offset(checkpoint.offset)
        if checkpoint.offset >= partition_range.end:
            return

        fetch_processor = FetchProcessor(settings, agent_spec, partition_range.partition, processor)
        next_checkpoint_time_s = time.monotonic() + _CHECKPOINT_INTERVAL_S
        async with open_partition_reader(settings, partition_range.partition) as reader:
            async for fetch in reader.iter_fetches(agent_spec.input_topic, checkpoint.offset, partition_range.end):
                async for processed_part in fetch_processor.process_fetch(fetch):
                    for topic, output_file in output_files.items():
                        output_file.writelines(
                            value + b"\n" for value in _select_values(processed_part.output, topic, request)
                        )
                on_offset(fetch.end)

                now_s = time.monotonic()
                is_complete = fetch.end == partition_range.end
                if is_complete or now_s >= next_checkpoint_time_s:
                    needs_snapshot = agent_spec.changelog_topic is not None and not is_complete
                    _write_checkpoint(checkpoint_path, fetch.end, output_files, processor if needs_snapshot else None)
                    duration_s = time.monotonic() - now_s
                    interval_s = max(_CHECKPOINT_INTERVAL_S, _MIN_INTERVAL_TO_DURATION_RATIO * duration_s)
                    next_checkpoint_time_s = time.monotonic() + interval_s


@contextmanager
def _open_output_files(work_directory: Path, partition_range: PartitionRange) -> Iterator[dict[Topic, BinaryIO]]:
    """Open the output files of `partition_range` in `work_directory` for appending, with an exclusive file lock."""
    with ExitStack() as stack:
        output_files: dict[Topic, BinaryIO] = {
            topic: stack.enter_context(get_partition_output_path(work_directory, partition_range, topic).open("ab"))
            for topic in get_result_topics(partition_range.agent_spec)
        }
        try:
            fcntl.flock(output_files[Topic.DEAD_LETTERS], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WattsiftError(f"Another replay is still writing to {work_directory.parent}.") from None
        yield output_files


def _restore_checkpoint(
    checkpoint: ReplayCheckpoint, processor: Processor, output_files: dict[Topic, BinaryIO]
) -> None:
    """Restore the state of `processor`, and discard the output that was written after `checkpoint`."""
    if checkpoint.header:
        processor.restore(Snapshot(checkpoint.header, checkpoint.meters))
    for topic, output_file in output_files.items():
        output_file.truncate(checkpoint.sizes.get(topic, 0))


def _write_checkpoint(
    path: Path, offset: int, output_files: dict[Topic, BinaryIO], processor: Processor | None
) -> None:
    """Sync `output_files`, and write `offset`, the file sizes and the state of `processor`, if any, to `path`."""
    for output_file in output_files.values():
        output_file.flush()
        os.fsync(output_file.fileno())
    file_sizes = {topic: os.fstat(output_file.fileno()).st_size for topic, output_file in output_files.items()}
    checkpoint = ReplayCheckpoint(offset, file_sizes)
    if processor is not None:
        snapshot = processor.snapshot(SnapshotTarget.CHANGELOG, True)
        checkpoint.header = snapshot.header
        checkpoint.meters = snapshot.entries
    write_atomically(path, msgspec.msgpack.encode(checkpoint))


def _select_values(output: ProcessorOutput, topic: Topic, request: Request) -> list[bytes]:
    """Return the values of `topic` in `output` within the time range of `request`. Dead letters are not filtered."""
    record_values = [record_value for _, record_value in output.records.get(topic, []) if record_value]
    if topic == Topic.DEAD_LETTERS or not (request.start or request.end):
        return record_values
    return [record_value for record_value in record_values if _is_in_range(_parse_event_time(record_value), request)]


def _parse_event_time(record_value: bytes) -> datetime:
    time_fields = _decode_event_time_fields(record_value)
    if event_time := time_fields.timestamp or time_fields.start:
        return event_time
    return datetime.strptime(time_fields.month or time_fields.origin or "", "%Y-%m").replace(tzinfo=UTC)


def _is_in_range(event_time: datetime, request: Request) -> bool:
    if request.start and event_time < request.start:
        return False
    return not request.end or event_time < request.end
