"""The offset ranges of a replay. The plan is stored with the results, so a resumed replay uses identical ranges."""

from collections.abc import Collection
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
from kafka.structs import TopicPartition
from msgspec import Struct

from ...processors.core.processor import decode_versioned_header
from ...schemas.errors import WattsiftError
from ...schemas.times import from_epoch_ms, to_epoch_ms
from ..kafka.clients import open_kafka_consumer
from ..runtime.agent_specs import AGENT_SPECS, AgentSpec
from ..settings import Settings
from ..topics import get_partition_count

PLAN_FORMAT_VERSION = 1


class Request(Struct, frozen=True):
    """The parameters of a replay, whose output has event times from `start` up to, but excluding, `end`."""

    start: datetime | None = None
    end: datetime | None = None
    warm_up_s: float = 72 * 3600
    """The duration before `start`, in arrival time, whose input is also processed."""
    partitions: tuple[int, ...] = ()
    """The partition numbers to read. If empty, all partitions are read."""
    into_prefix: str | None = None
    """If set, the results are also published to topics with this prefix."""

    def __post_init__(self) -> None:
        if any(bound and bound.tzinfo is None for bound in (self.start, self.end)):
            raise WattsiftError("The start and end of a replay need a time zone.")
        if self.start and self.end and self.start >= self.end:
            raise WattsiftError(f"The replay would end at {self.end}, which is not after its start at {self.start}.")


class PartitionRange(Struct, frozen=True):
    """The offsets from `start` up to, but excluding, `end` in one input partition of an agent."""

    agent_name: str = msgspec.field(name="job")
    partition: int
    start: int
    end: int

    @property
    def name(self) -> str:
        return f"{self.agent_name}-{self.partition}"

    @property
    def offset_count(self) -> int:
        return self.end - self.start

    @property
    def agent_spec(self) -> AgentSpec:
        return get_agent_spec(self.agent_name)


class ReplayPlan(Struct):
    request: Request
    inputs: dict[str, tuple[str, str]]
    """By agent name, the name of its input topic and the fingerprint of its model and settings."""
    partition_ranges: list[PartitionRange] = msgspec.field(name="parts")
    diagnostics: list[str] = msgspec.field(name="notes")
    counts: dict[str, int] | None = None
    """The number of records written for each topic, or None until the replay is complete."""
    format: int = PLAN_FORMAT_VERSION


def get_agent_spec(agent_name: str) -> AgentSpec:
    return next(agent_spec for agent_spec in AGENT_SPECS if agent_spec.name == agent_name)


def build_plan(settings: Settings, request: Request) -> ReplayPlan:
    """Return the plan for `request`, from the current offsets of the input topics."""
    partition_ranges: list[PartitionRange] = []
    diagnostics: list[str] = []
    with open_kafka_consumer(settings) as consumer:
        for agent_spec in AGENT_SPECS:
            partition_ranges += _find_partition_ranges(consumer, settings, agent_spec, request, diagnostics)
    if not partition_ranges:
        message = "The input topics have no records for this range and these partitions."
        raise WattsiftError(" ".join([message, *diagnostics]))
    input_descriptions = _describe_inputs(
        settings, {partition_range.agent_name for partition_range in partition_ranges}
    )
    return ReplayPlan(request, input_descriptions, partition_ranges, diagnostics)


def _describe_inputs(settings: Settings, agent_names: Collection[str]) -> dict[str, tuple[str, str]]:
    """Return the value of `ReplayPlan.inputs` for `agent_names`, which requires loading each agent's model."""
    input_descriptions = {}
    for agent_spec in AGENT_SPECS:
        if agent_spec.name in agent_names:
            create_processor = agent_spec.load_processor_factory(settings)
            input_descriptions[agent_spec.name] = (
                settings.get_topic_name(agent_spec.input_topic),
                create_processor(0).fingerprint,
            )
    return input_descriptions


def _find_partition_ranges(
    consumer: Any, settings: Settings, agent_spec: AgentSpec, request: Request, diagnostics: list[str]
) -> list[PartitionRange]:
    """Return the non-empty ranges of `agent_spec`, and append to `diagnostics` if retention may have truncated any.

    A reading can arrive at any time after its event time, so arrival times bound a range's start but not its end.
    """
    topic_name = settings.get_topic_name(agent_spec.input_topic)
    partitions = [
        TopicPartition(topic_name, partition)
        for partition in range(get_partition_count(settings, agent_spec.input_topic))
        if not request.partitions or partition in request.partitions
    ]
    if not partitions:
        return []
    min_arrival_ms = 0
    if request.start and not agent_spec.migrates_full_state:  # Sales forecasts depend on their full history.
        min_arrival_ms = max(to_epoch_ms(request.start) - round(request.warm_up_s * 1000), 0)
    log_start_offsets = consumer.beginning_offsets(partitions)
    end_offsets = consumer.end_offsets(partitions)
    first_records = consumer.offsets_for_times(dict.fromkeys(partitions, min_arrival_ms))

    partition_ranges = []
    truncated_first_records = []
    for topic_partition in partitions:
        first_record = first_records[topic_partition]
        end_offset = end_offsets[topic_partition]
        start_offset = first_record.offset if first_record else end_offset
        if start_offset > 0 and start_offset == log_start_offsets[topic_partition]:
            truncated_first_records.append(first_record)
        if start_offset < end_offset:
            partition_ranges.append(
                PartitionRange(agent_spec.name, topic_partition.partition, start_offset, end_offset)
            )
    if truncated_first_records:
        diagnostics.append(_describe_truncation(topic_name, truncated_first_records))
    return partition_ranges


def _describe_truncation(topic_name: str, first_records: list[Any]) -> str:
    """Return the truncation warning for `topic_name`. An entry of `first_records` is None for an empty partition."""
    arrival_times = [from_epoch_ms(first_record.timestamp) for first_record in first_records if first_record]
    if arrival_times:
        remaining_records_text = f"Their remaining records begin as late as {max(arrival_times):%Y-%m-%d %H:%M:%S} UTC."
    else:
        remaining_records_text = "They are empty."
    return (
        f"Retention may have cut the range: {len(first_records)} partition(s) of {topic_name} have lost records. "
        f"{remaining_records_text}"
    )


def load_stored_plan(path: Path, settings: Settings, request: Request) -> ReplayPlan | None:
    """Return the plan at `path`, or None. Raise `WattsiftError` unless it matches `request` and `settings`."""
    if not path.exists():
        return None
    try:
        plan = decode_versioned_header(path.read_bytes(), ReplayPlan, PLAN_FORMAT_VERSION)
    except msgspec.DecodeError as error:
        raise WattsiftError(f"{path} is not the plan of a replay: {error}") from error
    if plan.request != request or plan.inputs != _describe_inputs(settings, plan.inputs):
        raise WattsiftError(
            f"{path.parent} contains a replay of another range, model or settings. Choose another directory."
        )
    return plan


def write_atomically(path: Path, content: bytes) -> None:
    temporary_path = path.with_suffix(".draft")
    temporary_path.write_bytes(content)
    temporary_path.replace(path)
