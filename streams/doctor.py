"""Check the models, connections, topics and permissions, and report how to fix each problem."""

from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple
from uuid import uuid4

from kafka import KafkaProducer
from kafka.errors import GroupAuthorizationFailedError
from kafka.structs import TopicPartition

from ..models.waveform.model import WaveformModel
from ..schemas.errors import WattsiftError
from .kafka.clients import (
    CONNECT_TIMEOUT_S,
    open_kafka_admin,
    open_kafka_client,
    open_kafka_consumer,
    open_redis_session,
)
from .kafka.transactional_producer import TRANSACTION_TIMEOUT_MS
from .model_loading import load_model_set
from .runtime.agent_specs import AGENT_SPECS, POWER_AGENT
from .serde.avro_serializer import get_schema_json, get_subject_name
from .serde.schema_registry import get_registry_client
from .settings import Settings
from .topics import WORKER_OUTPUT_TOPICS, describe_topics, get_partition_counts, get_topic_configs, validate_topics

_REQUEST_TIMEOUT_MS = 2 * CONNECT_TIMEOUT_S * 1000
_MIN_INPUT_RETENTION_S = 86_400
_MAX_REDIS_MEMORY_FRACTION = 0.8


class DiagnosticFinding(NamedTuple):
    subject: str
    """The checked component, such as "kafka" or "redis"."""
    level: Literal["ok", "warning", "problem"]
    """A `problem` causes worker failure or output loss. A `warning` is a security or durability risk."""
    text: str


def diagnose(settings: Settings) -> list[DiagnosticFinding]:
    """Run every check on `settings`, and return the findings. A `WattsiftError` becomes a `problem` finding."""
    checks: dict[str, Callable[[Settings], Iterator[DiagnosticFinding]]] = {
        "model": _check_models,
        "kafka": _check_kafka,
        "redis": _check_redis,
        "registry": _check_schema_registry,
    }
    findings: list[DiagnosticFinding] = []
    for subject, run_check in checks.items():
        try:
            findings.extend(run_check(settings))
        except WattsiftError as error:
            findings.append(DiagnosticFinding(subject, "problem", str(error)))
    return findings


def _check_models(settings: Settings) -> Iterator[DiagnosticFinding]:
    power_model = load_model_set(settings.model, settings.heat_pump_model, settings.rules).power_model
    yield DiagnosticFinding("model", "ok", f"{power_model.id}: {', '.join(power_model.appliance_names)}")
    waveform_model = WaveformModel(settings.waveform_model)
    yield DiagnosticFinding("model", "ok", f"{waveform_model.id}: {', '.join(waveform_model.classes)}")


def _check_kafka(settings: Settings) -> Iterator[DiagnosticFinding]:
    with open_kafka_admin(settings) as admin:
        broker_count = len(admin.describe_cluster()["brokers"])
        yield DiagnosticFinding("kafka", "ok", f"{broker_count} broker(s) at {settings.kafka_bootstrap}")
        if settings.kafka_security_protocol == "SASL_PLAINTEXT":
            yield DiagnosticFinding("kafka", "warning", "Readings and credentials are sent unencrypted. Use SASL_SSL.")
        yield from _check_topics(admin, settings)
    _verify_transactions(settings)
    _verify_group_access(settings)
    yield DiagnosticFinding("kafka", "ok", "transactions work")


def _check_topics(admin: Any, settings: Settings) -> Iterator[DiagnosticFinding]:
    partition_counts = get_partition_counts(admin, settings)
    if problems := validate_topics(admin, settings, partition_counts):
        yield from (DiagnosticFinding("topics", "problem", problem) for problem in problems)
        return
    summary = ", ".join(
        f"{settings.get_topic_name(topic)} ({partition_count})" for topic, partition_count in partition_counts.items()
    )
    yield DiagnosticFinding("topics", "ok", summary)
    for problem in _find_missing_permissions(admin, settings):
        yield DiagnosticFinding("topics", "problem", problem)
    for warning in _find_unsafe_topic_configs(admin, settings):
        yield DiagnosticFinding("topics", "warning", warning)


def _find_missing_permissions(admin: Any, settings: Settings) -> Iterator[str]:
    for topic, metadata in describe_topics(admin, settings).items():
        authorized_operations = metadata["authorized_operations"]  # None if the broker omits this field.
        required_operations = ("READ", "WRITE") if topic in WORKER_OUTPUT_TOPICS else ("READ",)
        for operation in required_operations:
            if authorized_operations and operation not in authorized_operations:
                yield f"Allow the Kafka user to {operation.lower()} {settings.get_topic_name(topic)}."


def _find_unsafe_topic_configs(admin: Any, settings: Settings) -> Iterator[str]:
    topic_configs = get_topic_configs(admin, settings)
    compaction_lag_ms = round(settings.compaction_lag_s * 1000)
    for topic, config in topic_configs.items():
        topic_name = settings.get_topic_name(topic)
        if config.get("unclean.leader.election.enable") == "true":
            yield f"{topic_name} may lose committed records. Set unclean.leader.election.enable=false."
        if config["cleanup.policy"] == "compact" and int(config.get("max.compaction.lag.ms", 0)) > compaction_lag_ms:
            yield f"{topic_name} retains erased meters too long. Set max.compaction.lag.ms={compaction_lag_ms}."

    min_retention_s = max(_MIN_INPUT_RETENTION_S, 2 * settings.backup_interval_s)
    for agent_spec in AGENT_SPECS:
        topic_name = settings.get_topic_name(agent_spec.input_topic)
        config = topic_configs[agent_spec.input_topic]
        if config["message.timestamp.type"] != "LogAppendTime":
            yield (
                f"{topic_name} keeps producers' timestamps, which determine when idle meters expire. "
                "Set message.timestamp.type=LogAppendTime."
            )
        if 0 <= int(config["retention.ms"]) / 1000 < min_retention_s:
            yield f"A short outage would lose input of {topic_name}. Raise its retention.ms."


def _verify_transactions(settings: Settings) -> None:
    """Raise `WattsiftError` unless a producer with the worker's transaction timeout can be initialised."""
    try:
        with open_kafka_client(
            KafkaProducer,
            settings,
            transactional_id=f"{settings.group_id}-doctor",
            max_block_ms=_REQUEST_TIMEOUT_MS,
            transaction_timeout_ms=TRANSACTION_TIMEOUT_MS,
        ) as producer:
            producer.init_transactions()
    except WattsiftError as error:
        raise WattsiftError(
            f"Transactions don't work ({error}). Allow the transactional ids {settings.group_id}-*, and on fewer "
            "than three brokers lower transaction.state.log.replication.factor. "
            f"transaction.max.timeout.ms must be at least {TRANSACTION_TIMEOUT_MS}."
        ) from error


def _verify_group_access(settings: Settings) -> None:
    """Raise `WattsiftError` unless the committed offsets of `settings.group_id` can be read."""
    topic_partition = TopicPartition(settings.get_topic_name(POWER_AGENT.input_topic), 0)
    with open_kafka_consumer(settings, group_id=settings.group_id) as consumer:
        try:
            consumer.committed(topic_partition, timeout_ms=_REQUEST_TIMEOUT_MS)
        except GroupAuthorizationFailedError as error:
            raise WattsiftError(f"Allow the Kafka user to read the group {settings.group_id}.") from error


def _check_redis(settings: Settings) -> Iterator[DiagnosticFinding]:
    with open_redis_session(settings) as client:
        server_info: Any = client.info()
        if server_info.get("cluster_enabled"):  # A cluster would redirect the test write to another node.
            raise WattsiftError("Redis Cluster is not supported. Point redis_url at a single server.")
        # The test write uses the commands of a checkpoint.
        test_key = f"{settings.group_id}:doctor:{uuid4().hex}"
        with client.pipeline() as pipeline:
            pipeline.watch(test_key)
            pipeline.multi()
            pipeline.hset(test_key, "a", "b")
            pipeline.unlink(test_key)
            pipeline.execute()
    yield DiagnosticFinding("redis", "ok", f"version {server_info['redis_version']}, writable")
    max_memory_bytes = server_info.get("maxmemory")
    if max_memory_bytes and server_info["used_memory"] > _MAX_REDIS_MEMORY_FRACTION * max_memory_bytes:
        warning_message = (
            f"Redis is over {_MAX_REDIS_MEMORY_FRACTION:.0%} full, and checkpoints will fail. Raise maxmemory."
        )
        yield DiagnosticFinding("redis", "warning", warning_message)


def _check_schema_registry(settings: Settings) -> Iterator[DiagnosticFinding]:
    registry = get_registry_client(settings)
    if not registry:
        return
    registry.check_connection()
    avro_topic_names = ", ".join(settings.avro_topics) or "no topic"
    yield DiagnosticFinding("registry", "ok", f"reachable; written as Avro: {avro_topic_names}")
    if registry.exposes_credentials:
        yield DiagnosticFinding("registry", "warning", "The credentials are sent unencrypted. Use https://.")
    for topic in settings.avro_topics:
        subject = get_subject_name(settings, topic)
        if not registry.is_schema_compatible(subject, get_schema_json(topic)):
            problem_message = (
                f"{subject} has a schema that ours is not compatible with. Relax the subject's compatibility."
            )
            yield DiagnosticFinding("registry", "problem", problem_message)
