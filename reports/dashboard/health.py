"""Background health checks of Kafka, Redis and the workers, and the consumer lag of each agent."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

from kafka import KafkaAdminClient
from kafka.admin import OffsetSpec  # pyright: ignore[reportAttributeAccessIssue]
from kafka.structs import TopicPartition

from ...schemas.errors import WattsiftError
from ...schemas.topics import Topic
from ...streams.kafka.clients import CONNECT_TIMEOUT_S, open_kafka_client, open_redis_session
from ...streams.runtime.agent_specs import AGENT_SPECS
from ...streams.settings import Settings
from ...streams.topics import get_partition_counts, validate_partition_counts

CHECK_INTERVAL_S = 2.0
_CHECK_TIMEOUT_S = 12

ValueT = TypeVar("ValueT")


class AgentLag(TypedDict):
    """The consumer lag of one agent, in offsets, as `/api/overview` returns it."""

    name: str
    partitions: int
    """The partition count of the agent's input topic."""
    lag: int
    """The sum of the lags of all partitions."""
    worst_lag: int
    """The maximum lag of any partition."""


class ClusterStatus(NamedTuple):
    partition_counts: dict[Topic, int]
    topic_errors: list[str]
    """The validation errors of the topics. If not empty, `worker_count` and `agent_lags` are not fetched."""
    worker_count: int | None = None
    agent_lags: tuple[AgentLag, ...] = ()


class CheckResult(NamedTuple, Generic[ValueT]):
    """The value or the error of a health check. Both are None until the first check has finished."""

    value: ValueT | None = None
    error_message: str | None = None

    @property
    def connection_state(self) -> Literal["up", "down", "connecting"]:
        if self.error_message:
            return "down"
        return "up" if self.value else "connecting"


class HealthCheck(Generic[ValueT]):
    """Probes one service every `CHECK_INTERVAL_S` until `stop_event` is set.

    The probe runs in a daemon thread, because the clients block. `open_probe` connects to the service and yields the
    probe function. After each error, `open_probe` is called again.
    """

    def __init__(
        self,
        service_name: str,
        open_probe: Callable[[], AbstractContextManager[Callable[[], ValueT]]],
        stop_event: threading.Event,
    ) -> None:
        self._service_name = service_name
        self._open_probe = open_probe
        self._stop_event = stop_event
        # The time and the result share one attribute, so that other threads read them atomically.
        self._timed_result: tuple[float, CheckResult[ValueT]] = (time.monotonic(), CheckResult())
        threading.Thread(target=self._probe_until_stopped, name=f"dashboard-{service_name}", daemon=True).start()

    def get_result(self) -> CheckResult[ValueT]:
        """Return the latest result. A probe that has not returned within `_CHECK_TIMEOUT_S` counts as an error."""
        checked_at_s, result = self._timed_result
        if result.error_message is None and time.monotonic() - checked_at_s > _CHECK_TIMEOUT_S:
            return CheckResult(error_message=f"{self._service_name} is not responding.")
        return result

    def _probe_until_stopped(self) -> None:
        while not self._stop_event.is_set():
            try:
                with self._open_probe() as probe_service:
                    while not self._stop_event.is_set():
                        self._store_result_and_wait(CheckResult(value=probe_service()))
            except WattsiftError as error:
                self._store_result_and_wait(CheckResult(error_message=str(error)))
            except Exception as error:  # The clients raise many exception types if a server stops during a response.
                error_message = f"The health check of {self._service_name} failed ({type(error).__name__})."
                self._store_result_and_wait(CheckResult(error_message=error_message))

    def _store_result_and_wait(self, result: CheckResult[ValueT]) -> None:
        self._timed_result = (time.monotonic(), result)
        self._stop_event.wait(CHECK_INTERVAL_S)


class HealthMonitor:
    """Runs the health checks of Kafka and Redis until `stop_event` is set, and exposes their latest results."""

    def __init__(self, settings: Settings, stop_event: threading.Event) -> None:
        self._settings = settings
        self._kafka_check = HealthCheck("Kafka", self._open_kafka_probe, stop_event)
        self._redis_check = HealthCheck("Redis", self._open_redis_probe, stop_event)

    @property
    def partition_counts(self) -> dict[Topic, int] | None:
        """The partition count of each topic, or None if Kafka is unavailable or the topics are invalid."""
        cluster_status = self._kafka_check.get_result().value
        if cluster_status is None or cluster_status.topic_errors:
            return None
        return cluster_status.partition_counts

    @property
    def is_redis_available(self) -> bool:
        return bool(self._redis_check.get_result().value)

    def get_status(self) -> dict[str, Any]:
        """Return the health fields of `/api/overview`."""
        kafka_result = self._kafka_check.get_result()
        redis_result = self._redis_check.get_result()
        cluster_status = kafka_result.value
        topic_errors = cluster_status.topic_errors if cluster_status else []
        error_messages = [kafka_result.error_message, *topic_errors[:1], redis_result.error_message]
        return {
            "kafka": kafka_result.connection_state,
            "redis": redis_result.connection_state,
            "problems": [message for message in error_messages if message],
            "workers": cluster_status.worker_count if cluster_status else None,
            "agents": cluster_status.agent_lags if cluster_status else [],
        }

    @contextmanager
    def _open_redis_probe(self) -> Iterator[Callable[[], object]]:
        with open_redis_session(self._settings) as client:
            yield client.ping

    @contextmanager
    def _open_kafka_probe(self) -> Iterator[Callable[[], ClusterStatus]]:
        with open_kafka_client(KafkaAdminClient, self._settings, request_timeout_ms=CONNECT_TIMEOUT_S * 1000) as admin:
            yield lambda: _fetch_cluster_status(admin, self._settings)


def _fetch_cluster_status(admin: Any, settings: Settings) -> ClusterStatus:
    partition_counts = get_partition_counts(admin, settings)
    topic_errors = validate_partition_counts(settings, partition_counts)
    if topic_errors:
        return ClusterStatus(partition_counts, topic_errors)
    agent_lags = _fetch_agent_lags(admin, settings, partition_counts)
    worker_count = _fetch_member_count(admin, settings.group_id)
    return ClusterStatus(partition_counts, topic_errors=[], worker_count=worker_count, agent_lags=agent_lags)


def _fetch_agent_lags(admin: Any, settings: Settings, partition_counts: dict[Topic, int]) -> tuple[AgentLag, ...]:
    partitions_by_agent = {
        spec.name: [
            TopicPartition(settings.get_topic_name(spec.input_topic), partition)
            for partition in range(partition_counts[spec.input_topic])
        ]
        for spec in AGENT_SPECS
    }
    all_partitions = [partition for partitions in partitions_by_agent.values() for partition in partitions]
    committed_offsets = admin.list_group_offsets(settings.group_id)[settings.group_id]
    log_start_offsets = admin.list_partition_offsets(dict.fromkeys(all_partitions, OffsetSpec.EARLIEST))
    log_end_offsets = admin.list_partition_offsets(dict.fromkeys(all_partitions, OffsetSpec.LATEST))

    def compute_lag(partition: TopicPartition) -> int:
        committed_offset = committed_offsets[partition].offset if partition in committed_offsets else 0
        next_offset = max(log_start_offsets[partition].offset, committed_offset)
        return max(log_end_offsets[partition].offset - next_offset, 0)

    agent_lags = []
    for agent_name, partitions in partitions_by_agent.items():
        partition_lags = [compute_lag(partition) for partition in partitions]
        agent_lags.append(
            AgentLag(
                name=agent_name, partitions=len(partitions), lag=sum(partition_lags), worst_lag=max(partition_lags)
            )
        )
    return tuple(agent_lags)


def _fetch_member_count(admin: Any, group_id: str) -> int:
    group_description = admin.describe_groups([group_id])[group_id]
    error = group_description["error"]
    # Newer brokers return GroupIdNotFound for a group that no worker has ever joined.
    if error and "GroupIdNotFound" not in error:
        raise WattsiftError(f"Kafka failed to describe the consumer group {group_id}: {error}")
    return len(group_description["members"])
