"""Create the topics, and validate the existing topics."""

from typing import Any

from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import NoError, TopicAlreadyExistsError, for_code
from kafka.structs import TopicPartition

from ..schemas.errors import WattsiftError
from ..schemas.times import DAY_MS
from ..schemas.topics import Topic
from .kafka.clients import MAX_BATCH_BYTES, open_kafka_admin, open_kafka_consumer
from .runtime.agent_specs import AGENT_SPECS
from .settings import Settings

DEFAULT_PARTITION_COUNT = 8

WORKER_OUTPUT_TOPICS = {
    topic
    for spec in AGENT_SPECS
    for topic in (spec.changelog_topic, *spec.copartitioned_topics, *spec.downstream_topics, *spec.broadcast_topics)
    if topic
}
"""The topics that the worker writes to."""

_INPUT_TOPICS = {spec.input_topic for spec in AGENT_SPECS}
_CHANGELOG_TOPICS = {spec.changelog_topic for spec in AGENT_SPECS}
_DEFAULT_REPLICATION_FACTOR = 3
_CHANGELOG_SEGMENT_BYTES = 64 << 20
_CREATE_TIMEOUT_MS = 60_000


def create_topics(
    settings: Settings, partitions: int | None = None, replication: int | None = None, repartition: bool = False
) -> list[str]:
    """Create the missing topics, validate the existing topics, and return the names of the created topics.

    `partitions` is the partition count of the meters' topics. The default is the input topic's count, or 8.
    `replication` defaults to 3, or to the number of brokers if that is lower.
    `repartition` allows a higher partition count than before, which resets the state of every meter.
    """
    with open_kafka_admin(settings) as admin:
        existing_counts = get_partition_counts(admin, settings)
        requested_count = _resolve_partition_count(existing_counts, partitions, repartition)
        required_counts = _compute_required_counts(existing_counts, requested_count, repartition)
        missing_counts = {topic: required_counts[topic] for topic in Topic if topic not in existing_counts}
        create_topics_with_partitions(admin, settings, missing_counts, replication)
        if repartition:
            _add_partitions(admin, settings, existing_counts, required_counts)
        final_counts = required_counts if repartition else required_counts | existing_counts
        if problems := validate_topics(admin, settings, final_counts):
            raise WattsiftError("\n".join(problems))
    return [settings.get_topic_name(topic) for topic in missing_counts]


def _resolve_partition_count(existing_counts: dict[Topic, int], partitions: int | None, repartition: bool) -> int:
    """Return the scalable topics' partition count. Raise `WattsiftError` on a conflict with `existing_counts`."""
    existing_count = max(
        existing_counts.get(agent_spec.input_topic, 0) for agent_spec in AGENT_SPECS if agent_spec.is_scalable
    )
    requested_count = partitions or existing_count or DEFAULT_PARTITION_COUNT
    conflict_message = f"The input already has {existing_count} partitions, not {requested_count}."
    if existing_count and requested_count < existing_count:
        raise WattsiftError(f"{conflict_message} Kafka can't remove any.")
    if existing_count and requested_count > existing_count and not repartition:
        raise WattsiftError(f"{conflict_message} Add --repartition to increase the count.")
    return requested_count


def _compute_required_counts(
    existing_counts: dict[Topic, int], requested_count: int, repartition: bool
) -> dict[Topic, int]:
    """Return the required partition count by topic. `requested_count` applies only to the scalable agents' topics."""
    required_counts = dict.fromkeys(Topic, 1)
    for agent_spec in AGENT_SPECS:
        if agent_spec.is_scalable and repartition:
            agent_partition_count = requested_count
        else:
            agent_partition_count = existing_counts.get(
                agent_spec.input_topic, requested_count if agent_spec.is_scalable else 1
            )
        for topic in (agent_spec.input_topic, agent_spec.changelog_topic, *agent_spec.copartitioned_topics):
            if topic:
                required_counts[topic] = max(required_counts[topic], agent_partition_count)
    return required_counts


def _add_partitions(
    admin: Any, settings: Settings, existing_counts: dict[Topic, int], required_counts: dict[Topic, int]
) -> None:
    new_counts = {
        settings.get_topic_name(topic): required_counts[topic]
        for topic, partition_count in existing_counts.items()
        if partition_count < required_counts[topic]
    }
    if new_counts:
        admin.create_partitions(new_counts)


def create_topics_with_partitions(
    admin: Any, settings: Settings, partition_counts: dict[Topic, int], replication: int | None = None
) -> None:
    """Create each topic in `partition_counts`, and wait until it is available."""
    if not partition_counts:
        return
    replication = replication or min(_DEFAULT_REPLICATION_FACTOR, len(admin.describe_cluster()["brokers"]))
    min_in_sync_replicas = "2" if replication > 2 else "1"
    new_topics = {
        settings.get_topic_name(topic): {
            "num_partitions": partition_count,
            "replication_factor": replication,
            "configs": {"min.insync.replicas": min_in_sync_replicas, **_build_topic_config(settings, topic)},
        }
        for topic, partition_count in partition_counts.items()
    }
    # kafka-python's own exception would quote the full request and response.
    for topic_result in admin.create_topics(new_topics, raise_errors=False)["topics"]:
        error_type = for_code(topic_result["error_code"])
        if error_type not in (NoError, TopicAlreadyExistsError):  # A concurrent call may have created the topic.
            reason = topic_result["error_message"] or error_type.__name__
            hint = " Raise compaction_lag_s." if "compaction.lag" in reason else ""
            raise WattsiftError(f"Kafka would not create {topic_result['name']}: {reason}{hint}")
    admin.wait_for_topics(new_topics, timeout_ms=_CREATE_TIMEOUT_MS)


def _build_topic_config(settings: Settings, topic: Topic) -> dict[str, str]:
    if topic in _CHANGELOG_TOPICS:
        # Only closed segments are compacted, so small segments keep recovery short and remove erased meters soon.
        return {
            "cleanup.policy": "compact",
            "segment.bytes": str(_CHANGELOG_SEGMENT_BYTES),
            "max.compaction.lag.ms": str(round(settings.compaction_lag_s * 1000)),
        }
    if topic in _INPUT_TOPICS:
        # Retention and idle expiry then use the broker's clock, so a backfill of old readings affects neither.
        return {"cleanup.policy": "delete", "message.timestamp.type": "LogAppendTime"}
    return {"cleanup.policy": "delete"}


def describe_topics(admin: Any, settings: Settings) -> dict[Topic, dict[str, Any]]:
    """Return the metadata of each existing `Topic` from `admin`, in definition order."""
    topics_by_name = {settings.get_topic_name(topic): topic for topic in Topic}
    metadata_by_name = {
        metadata["name"]: metadata for metadata in admin.describe_topics(list(topics_by_name)) if metadata["partitions"]
    }
    return {topic: metadata_by_name[name] for name, topic in topics_by_name.items() if name in metadata_by_name}


def get_partition_counts(admin: Any, settings: Settings) -> dict[Topic, int]:
    """Return the partition count of each existing `Topic` from `admin`."""
    return {topic: len(metadata["partitions"]) for topic, metadata in describe_topics(admin, settings).items()}


def get_partition_count(settings: Settings, topic: Topic) -> int:
    """Return the partition count of `topic`, or raise `WattsiftError` if it does not exist."""
    with open_kafka_admin(settings) as admin:
        partition_counts = get_partition_counts(admin, settings)
    if topic not in partition_counts:
        raise WattsiftError(_describe_missing_topic(settings, topic))
    return partition_counts[topic]


def get_end_offsets(settings: Settings, topic: Topic) -> list[int]:
    """Return the offset after the last committed record of each partition of `topic`."""
    topic_name = settings.get_topic_name(topic)
    partitions = [TopicPartition(topic_name, partition) for partition in range(get_partition_count(settings, topic))]
    with open_kafka_consumer(settings) as consumer:
        end_offsets = consumer.end_offsets(partitions)
    return [end_offsets[partition] for partition in partitions]


def get_topic_configs(admin: Any, settings: Settings) -> dict[Topic, dict[str, str]]:
    """Return the configuration of each `Topic` from `admin`, or an empty dict without DescribeConfigs permission."""
    resources = [ConfigResource(ConfigResourceType.TOPIC, settings.get_topic_name(topic)) for topic in Topic]
    configs_by_name = admin.describe_configs(resources, config_filter="all")["topic"]
    return {
        topic: {key: entry["value"] for key, entry in configs_by_name[settings.get_topic_name(topic)].items()}
        for topic in Topic
    }


def _describe_missing_topic(settings: Settings, topic: Topic) -> str:
    return (
        f"The topic {settings.get_topic_name(topic)} doesn't exist, or may not be read. Run `wattsift topics create`."
    )


def validate_partition_counts(settings: Settings, partition_counts: dict[Topic, int]) -> list[str]:
    """Return a message for each topic that is missing from `partition_counts` or is not co-partitioned."""
    if not partition_counts:
        return [_describe_missing_topic(settings, Topic.AGGREGATE_POWER)]
    problems = [_describe_missing_topic(settings, topic) for topic in Topic if topic not in partition_counts]
    if problems:
        return problems
    for agent_spec in AGENT_SPECS:
        input_topic_name = settings.get_topic_name(agent_spec.input_topic)
        input_partition_count = partition_counts[agent_spec.input_topic]
        if agent_spec.changelog_topic and partition_counts[agent_spec.changelog_topic] != input_partition_count:
            problems.append(
                f"{input_topic_name} has {input_partition_count} partitions, but its state was stored for "
                f"{partition_counts[agent_spec.changelog_topic]}, so meters have moved to other partitions. "
                "Run `wattsift topics create --repartition` to reset the state of every meter."
            )
        problems += [
            f"{settings.get_topic_name(topic)} has {partition_counts[topic]} partitions, "
            f"and needs the {input_partition_count} of {input_topic_name}. Run `wattsift topics create --repartition`."
            for topic in agent_spec.copartitioned_topics
            if partition_counts[topic] < input_partition_count
        ]
    return problems


def validate_topics(admin: Any, settings: Settings, partition_counts: dict[Topic, int]) -> list[str]:
    """Return a message, with its fix, for each topic problem that would make the worker lose or duplicate output."""
    problems = validate_partition_counts(settings, partition_counts)
    if problems:
        return problems
    for topic, config in get_topic_configs(admin, settings).items():
        topic_name = settings.get_topic_name(topic)
        if not config:  # kafka-python discards the authorization error.
            problems.append(f"The settings of {topic_name} can't be read. Allow the Kafka user DescribeConfigs on it.")
            continue
        expected_policy = _build_topic_config(settings, topic)["cleanup.policy"]
        if config["cleanup.policy"] != expected_policy:
            problems.append(f"{topic_name} would lose records under its cleanup.policy. Set it to {expected_policy}.")
        # One record with a timestamp far in the future would expire every meter of its partition.
        max_ahead_ms = int(config.get("message.timestamp.after.max.ms", DAY_MS + 1))
        if topic in _INPUT_TOPICS and config["message.timestamp.type"] != "LogAppendTime" and max_ahead_ms > DAY_MS:
            problems.append(
                f"{topic_name} accepts any timestamp from producers. Set message.timestamp.type=LogAppendTime."
            )
        if topic in WORKER_OUTPUT_TOPICS and int(config["max.message.bytes"]) < MAX_BATCH_BYTES:
            problems.append(
                f"{topic_name} would reject our batches. Set its max.message.bytes to {MAX_BATCH_BYTES} or more."
            )
    return problems
