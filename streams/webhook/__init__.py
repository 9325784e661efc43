"""Deliver the records of the `alerts` topic to a webhook, in a consumer group that is separate from the worker's."""

import asyncio
import logging
import signal
import threading
from collections.abc import Iterable
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import CommitFailedError, KafkaError

from ...schemas.topics import Topic
from ..kafka.aiokafka_adapter import (
    FetchConsumer,
    FetchedRange,
    build_group_options,
    create_producer,
    force_close_producer,
)
from ..kafka.clients import wrap_kafka_error
from ..kafka.event_loop import run_coroutine
from ..kafka.partition_reader import open_fetch_consumer
from ..settings import Settings
from ..topics import get_partition_count
from .alert_dispatcher import AlertDispatcher
from .alert_sender import WebhookSender
from .target import WebhookTarget

log = logging.getLogger(__name__)

_POLL_TIMEOUT_MS = 250


def run_webhook(settings: Settings) -> None:
    """Deliver alerts to `settings.webhook_url` until SIGINT or SIGTERM.

    In a running event loop, as in a notebook, no signal handler is installed, and `KeyboardInterrupt` ends the call.
    """
    with suppress(KeyboardInterrupt):
        run_coroutine(_deliver_until_signal(settings))
    log.info("Webhook stopped")


async def _deliver_until_signal(settings: Settings) -> None:
    delivery_task = asyncio.create_task(deliver_alerts(settings))
    # Python allows only the main thread to install signal handlers.
    if threading.current_thread() is threading.main_thread():
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, delivery_task.cancel)
    with suppress(asyncio.CancelledError):
        await delivery_task


async def deliver_alerts(settings: Settings) -> None:
    """Deliver alerts to `settings.webhook_url` until the task is cancelled."""
    target = WebhookTarget(settings)
    group_id = f"{settings.group_id}-webhook"
    for topic in (Topic.ALERTS, Topic.DEAD_LETTERS):
        await asyncio.to_thread(get_partition_count, settings, topic)  # This raises an error if the topic is missing.
    log.info("Webhook starting", extra={"group": group_id})
    try:
        async with AsyncExitStack() as stack:
            sender = await stack.enter_async_context(aclosing(WebhookSender(settings, target)))
            # The producer is not idempotent, because a dead letter that timed out would leave a gap in the sequence
            # numbers, and the broker would reject every later one.
            producer = create_producer(settings, acks="all")
            stack.push_async_callback(force_close_producer, producer)
            await producer.start()
            group_options = build_group_options(settings, group_id)
            consumer = await stack.enter_async_context(
                open_fetch_consumer(settings, **group_options, fetch_max_wait_ms=_POLL_TIMEOUT_MS)
            )
            dispatcher = AlertDispatcher(settings, consumer, producer, sender)
            await _AlertConsumer(consumer, dispatcher).consume_topic(settings.get_topic_name(Topic.ALERTS))
    except KafkaError as error:
        raise wrap_kafka_error("The webhook stopped after a Kafka error", error) from error


class _AlertConsumer(ConsumerRebalanceListener):
    """Runs one dispatch task per assigned partition, and pauses the partition until that task ends.

    Polling continues meanwhile, so a slow receiver doesn't cause the consumer to be removed from its group.
    """

    def __init__(self, consumer: FetchConsumer, dispatcher: AlertDispatcher) -> None:
        self._consumer = consumer
        self._dispatcher = dispatcher
        self._dispatch_tasks: dict[TopicPartition, asyncio.Task[None]] = {}

    async def consume_topic(self, topic: str) -> None:
        """Dispatch the records of `topic` until the task is cancelled or a dispatch task fails."""
        self._consumer.subscribe([topic], listener=self)
        try:
            while True:
                fetches_by_partition: dict[TopicPartition, Any] = await self._consumer.getmany(
                    timeout_ms=_POLL_TIMEOUT_MS
                )
                self._collect_finished_tasks()
                for partition, fetches in fetches_by_partition.items():
                    self._consumer.pause(partition)
                    self._dispatch_tasks[partition] = asyncio.create_task(self._dispatch_fetches(partition, fetches))
        finally:
            await self._cancel_dispatch_tasks()

    def _collect_finished_tasks(self) -> None:
        """Remove the finished dispatch tasks, and raise the exception of any that failed."""
        finished_partitions = [partition for partition, task in self._dispatch_tasks.items() if task.done()]
        for partition in finished_partitions:
            self._dispatch_tasks.pop(partition).result()

    async def _dispatch_fetches(self, partition: TopicPartition, fetches: list[FetchedRange]) -> None:
        # A failed commit is followed by a rebalance, and the next owner starts from the last committed offset.
        with suppress(CommitFailedError):
            for fetch in fetches:
                await self._dispatcher.dispatch_alerts(partition, fetch)
            self._consumer.resume(partition)

    async def _cancel_dispatch_tasks(self) -> None:
        tasks = self._dispatch_tasks.values()
        self._dispatch_tasks = {}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def on_partitions_revoked(self, revoked: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        await self._cancel_dispatch_tasks()

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        log.info("Partitions assigned", extra={"partitions": sorted(partition for _, partition in assigned)})
