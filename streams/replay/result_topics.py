"""Publish the results of a replay to separate topics."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec
from msgspec import Struct

from ...processors.core.processor import KeyValue
from ...schemas.errors import WattsiftError
from ...schemas.topics import Topic
from ..kafka.clients import open_kafka_admin
from ..kafka.event_loop import run_coroutine
from ..publish import open_publisher
from ..settings import Settings
from ..topics import create_topics_with_partitions, get_end_offsets, get_partition_counts
from .partition_replay import get_partition_output_path, get_result_topics
from .plan import ReplayPlan

_CHUNK_RECORDS = 50_000


class _KeyFields(Struct):
    """The fields that can hold the Kafka key of an output record."""

    meter_id: str | None = None
    region: str | None = None
    key: bytes | None = None


def create_result_topics(settings: Settings, plan: ReplayPlan, prefix: str) -> None:
    """Create the result topics of `plan` with `prefix`. Each must be new or empty, and not part of a deployment."""
    target_settings = _build_target_settings(settings, prefix)
    live_topic_names = {settings.get_topic_name(topic) for topic in Topic}
    target_topic_names = {target_settings.get_topic_name(topic) for topic in Topic}
    result_topics = _list_result_topics(plan)
    with open_kafka_admin(settings) as admin:
        live_partition_counts = get_partition_counts(admin, settings)
        target_partition_counts = get_partition_counts(admin, target_settings)
        if live_topic_names & target_topic_names or Topic.POWER_STATE in target_partition_counts:
            raise WattsiftError(f"The prefix {prefix!r} is that of live topics. Choose another.")
        for topic in target_partition_counts.keys() & result_topics:
            if (
                any(get_end_offsets(target_settings, topic))
                or target_partition_counts[topic] < live_partition_counts[topic]
            ):
                topic_name = target_settings.get_topic_name(topic)
                raise WattsiftError(f"{topic_name} has records, or too few partitions. Choose another prefix.")
        missing_partition_counts = {
            topic: live_partition_counts[topic] for topic in result_topics if topic not in target_partition_counts
        }
        create_topics_with_partitions(admin, target_settings, missing_partition_counts)


def publish_results(settings: Settings, plan: ReplayPlan, prefix: str, work_directory: Path) -> None:
    """Send the records in `work_directory` to the topics with `prefix`, except those that an earlier run has sent."""
    target_settings = _build_target_settings(settings, prefix)

    async def publish_topic(topic: Topic) -> None:
        async with open_publisher(target_settings, topic) as publisher:
            # Nothing else writes to these topics, so a partition's end offset is the number of records already sent.
            for partition, sent_count in enumerate(get_end_offsets(target_settings, topic)):
                paths = [
                    get_partition_output_path(work_directory, partition_range, topic)
                    for partition_range in plan.partition_ranges
                    if partition_range.partition == partition
                ]
                unsent_records = islice(_read_records([path for path in paths if path.exists()]), sent_count, None)
                while chunk := list(islice(unsent_records, _CHUNK_RECORDS)):
                    await publisher.send_to_partition(partition, chunk)

    for topic in _list_result_topics(plan):
        run_coroutine(publish_topic(topic))


def _list_result_topics(plan: ReplayPlan) -> list[Topic]:
    agent_specs = {partition_range.agent_spec for partition_range in plan.partition_ranges}
    return sorted({topic for agent_spec in agent_specs for topic in get_result_topics(agent_spec)})


def _build_target_settings(settings: Settings, prefix: str) -> Settings:
    if not re.fullmatch(r"[a-zA-Z0-9._-]{1,200}", prefix):
        raise WattsiftError(f"The prefix {prefix!r} should be letters, digits, dots or dashes, as in backtest.")
    return settings.model_copy(update={"topic_prefix": prefix, "topics": {}})


def _read_records(paths: list[Path]) -> Iterator[KeyValue]:
    """Yield each line of the JSON Lines files at `paths`, with the record key that the worker would assign."""
    decode_key_fields = msgspec.json.Decoder(_KeyFields).decode
    for path in paths:
        with path.open("rb") as jsonl_file:
            for line in jsonl_file:
                key_fields = decode_key_fields(line)
                key = key_fields.key or (key_fields.meter_id or key_fields.region or "").encode()
                yield key or None, line[:-1]
