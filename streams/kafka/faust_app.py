"""The Faust subclasses. Only this module uses Faust's private API.

Faust's version is pinned, and `tests/integration/test_client_internals.py` tests the contract. Faust handles group
membership, fetching and the agents' life cycle. Its consumer is overridden to read only the partitions that have a
`PartitionSubscription`, and to pass each fetch on as one message, because Faust costs about 100 µs per message.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from faust.transport.drivers import aiokafka as faust_aiokafka
from faust.types.tuples import ConsumerMessage

from ..settings import Settings
from .aiokafka_adapter import MAX_FETCH_BYTES, FetchConsumer, FetchedRange, build_group_options
from .subscription import PartitionSubscription

_POLL_TIMEOUT_MS = 250

_FetchMessage = tuple[PartitionSubscription, FetchedRange]
"""The value of a message that an agent receives."""


class _FetchConsumerThread(faust_aiokafka.AIOKafkaConsumerThread):
    app: Any

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        settings: Settings = self.app.settings
        return FetchConsumer(
            settings,
            **build_group_options(settings, settings.group_id),
            rebalance_timeout_ms=30_000,
            metadata_max_age_ms=10_000,
            # The broker accumulates live records for up to `linger_s`, which amortises the fixed cost of a fetch.
            fetch_min_bytes=MAX_FETCH_BYTES // 2,
            fetch_max_wait_ms=round(settings.linger_s * 1000),
            fetch_max_bytes=16 * MAX_FETCH_BYTES,
        )

    async def seek_to_committed(self) -> dict[Any, int]:
        """Do not seek, because each subscription has its own start offset."""
        return {}

    async def getmany(self, active_partitions: Any, timeout: float) -> Any:  # noqa: ASYNC109
        return await self.call_thread(self._poll_subscriptions)

    async def _poll_subscriptions(self) -> dict[TopicPartition, list[_FetchMessage]]:
        consumer: Any = self._ensure_consumer()
        if not self.consumer.flow_active:
            return {}
        subscriptions: dict[TopicPartition, PartitionSubscription] = {}
        for partition in consumer.assignment():
            subscription = self.app.subscriptions.get(partition)
            if subscription is None or subscription.is_closed:
                consumer.pause(partition)
            else:
                subscriptions[partition] = subscription
                _sync_subscription(consumer, subscription)
        fetches_by_partition = await consumer.getmany(timeout_ms=_POLL_TIMEOUT_MS)
        return {
            partition: [(subscriptions[partition], fetch) for fetch in fetches]
            for partition, fetches in fetches_by_partition.items()
            if partition in subscriptions
        }

    async def check_group_membership(self) -> bool:
        """Return whether the consumer has joined its group, and raise any pending error of the coordinator."""
        consumer: Any = self._ensure_consumer()
        # `fetch_context` counts as a poll. Otherwise a worker without partitions would leave the group.
        with consumer._subscription.fetch_context():
            consumer._coordinator.check_errors()
        topic_subscription = consumer._subscription.subscription
        return (
            topic_subscription is not None
            and consumer._coordinator.coordinator_id is not None
            and not consumer._coordinator.need_rejoin(topic_subscription)
        )

    def highwater(self, tp: Any) -> int:
        """Return a placeholder, because only Faust's own monitor uses the high watermark."""
        return 0

    def verify_event_path(self, now: float, tp: Any) -> None:
        """Disable Faust's stall warnings, which assume acknowledged messages. `HealthMonitor` detects stalls."""


def _sync_subscription(consumer: Any, subscription: PartitionSubscription) -> None:
    """Seek, pause or resume the partition as `subscription` requires, and update the subscription from `consumer`."""
    partition = subscription.partition
    if not subscription.is_positioned:
        consumer.seek(partition, subscription.start_offset)
        consumer.resume(partition)
        subscription.is_positioned = True
    elif subscription.pauses_when_busy:
        if subscription.fetch_queue.empty():
            consumer.resume(partition)
        else:
            consumer.pause(partition)
    partition_state = consumer._subscription.subscription.assignment.state_value(partition)
    if partition_state.timestamp:
        subscription.last_response_time_s = partition_state.timestamp / 1000
        subscription.log_end_offset = partition_state.lso


class _FaustFetchConsumer(faust_aiokafka.Consumer):
    def _new_consumer_thread(self) -> _FetchConsumerThread:
        return _FetchConsumerThread(self, loop=self.loop, beacon=self.beacon)

    def _to_message(self, tp: Any, record: Any) -> ConsumerMessage:
        return ConsumerMessage(
            topic=tp.topic,
            partition=tp.partition,
            offset=0,  # Faust drops a message whose offset is below the previous one's, so the offset is constant.
            timestamp=0,
            timestamp_type=0,
            headers=None,
            key=None,
            value=record,
            checksum=None,
            serialized_key_size=0,
            serialized_value_size=0,
            tp=tp,
            generation_id=self.app.consumer_generation_id,
        )

    def on_buffer_full(self, tp: Any) -> None:
        """Disable Faust's one-second polling pause. A full buffer already applies backpressure."""


class _FetchTransport(faust_aiokafka.Transport):
    Consumer = _FaustFetchConsumer


class _PassThroughSchema(faust.Schema):
    def loads_key(self, app: Any, message: Any, **_: Any) -> None:
        return None

    def loads_value(self, app: Any, message: Any, **_: Any) -> Any:
        return message.value


class FaustFetchApp(faust.App):
    """A Faust app that queues each fetch on its partition's subscription. Requires a running event loop."""

    class BootStrategy(faust.App.BootStrategy):  # pyright: ignore[reportGeneralTypeIssues]
        enable_kafka_producer = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            settings.group_id,
            broker="kafka://",
            loop=asyncio.get_running_loop(),
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_buffer_maxsize=2,
            stream_recovery_delay=0,
            stream_wait_empty=False,
        )
        self.settings = settings
        self.subscriptions: dict[TopicPartition, PartitionSubscription] = {}

    def add_fetch_agent(self, agent_name: str, topic_name: str) -> None:
        """Add the agent `agent_name`, which puts each fetch of `topic_name` on its subscription's `fetch_queue`."""

        async def enqueue_fetches(stream: Any) -> None:
            async for subscription, fetch in stream:
                if not subscription.is_closed:
                    await subscription.fetch_queue.put(fetch)

        self.agent(self.topic(topic_name, schema=_PassThroughSchema(), acks=False), name=agent_name)(enqueue_fetches)

    def register_rebalance_callbacks(
        self, on_revoked: Callable[[], Awaitable[None]], on_assigned: Callable[[set[TopicPartition]], Awaitable[None]]
    ) -> None:
        """Register `on_revoked` and `on_assigned`. A rebalance revokes all partitions, and awaits both callbacks."""

        async def handle_revocation(_app: Any, _partitions: Any, **_: Any) -> None:
            await on_revoked()

        async def handle_assignment(_app: Any, partitions: Any, **_: Any) -> None:
            await on_assigned({TopicPartition(*partition) for partition in partitions})

        self.on_partitions_revoked.connect(handle_revocation)  # pyright: ignore[reportArgumentType]
        self.on_partitions_assigned.connect(handle_assignment)  # pyright: ignore[reportArgumentType]

    async def is_group_member(self) -> bool:
        """Return whether this worker has joined its group. Re-raise any fatal Faust error."""
        if self._crash_reason:
            raise self._crash_reason
        consumer_thread: Any = getattr(self.consumer, "_thread")  # noqa: B009
        return (
            consumer_thread._consumer is not None
            and self.tables.started
            and await consumer_thread.call_thread(consumer_thread.check_group_membership)
        )

    def _new_transport(self) -> _FetchTransport:
        return _FetchTransport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """Create no data directory, because the app has no Faust tables."""
