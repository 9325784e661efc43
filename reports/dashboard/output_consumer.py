"""Consume the most recent offsets of the output topics, without joining a consumer group."""

import asyncio
import time
from contextlib import AsyncExitStack
from typing import Any

from aiokafka import TopicPartition

from ...schemas.topics import Topic
from ...streams.kafka.partition_reader import InputOffsetOutOfRangeError, open_fetch_consumer
from ...streams.settings import Settings
from .health import HealthMonitor
from .recent_outputs import MAX_LAG_OFFSETS, RecentOutputCache

_MIN_OFFSETS_PER_PARTITION = 20
_FETCH_MAX_BYTES = 8 << 20
_POLL_TIMEOUT_MS = 250
_POLL_INTERVAL_S = 0.25
_LAG_CHECK_INTERVAL_S = 5
_HEALTH_POLL_INTERVAL_S = 0.1
_RETRY_BACKOFF_S = 1
_REQUEST_TIMEOUT_S = 15


class OutputConsumer:
    """Keeps `output_cache` up to date, and reconnects after an error or a change in the partition counts."""

    def __init__(self, settings: Settings, health_monitor: HealthMonitor) -> None:
        self._settings = settings
        self._health_monitor = health_monitor
        self.output_cache = RecentOutputCache(settings)
        self.is_caught_up = False
        """Whether `output_cache` has reached the log end offsets and is still being updated."""
        self.error_message: str | None = None

    async def consume_until_cancelled(self) -> None:
        while True:
            partition_counts = self._health_monitor.partition_counts
            if partition_counts:
                try:
                    await self._consume_until_topics_change(partition_counts)
                except Exception as error:  # Only the type is reported, because the message may contain a record.
                    self.error_message = f"The output topics can't be read ({type(error).__name__})."
                    await asyncio.sleep(_RETRY_BACKOFF_S)
            await asyncio.sleep(_HEALTH_POLL_INTERVAL_S)

    async def _consume_until_topics_change(self, partition_counts: dict[Topic, int]) -> None:
        """Consume the output topics into a new cache, until the health monitor's counts differ from `partition_counts`.

        The cache is new, because the topics may have been recreated since the last connection. `output_cache` is
        replaced only when the initial log end offsets are reached, so the page keeps its data until then.
        """
        async with AsyncExitStack() as exit_stack:
            async with asyncio.timeout(_REQUEST_TIMEOUT_S):
                consumer = await exit_stack.enter_async_context(
                    open_fetch_consumer(
                        self._settings, fetch_max_wait_ms=_POLL_TIMEOUT_MS, fetch_max_bytes=_FETCH_MAX_BYTES
                    )
                )
                loader = _CacheLoader(consumer, self._settings, partition_counts)
                await loader.assign_partitions()
            initial_end_offsets = await loader.skip_excess_lag()
            try:
                while self._health_monitor.partition_counts == partition_counts:
                    if not self.is_caught_up and loader.has_reached_offsets(initial_end_offsets):
                        self.output_cache = loader.cache
                        self.is_caught_up = True
                        self.error_message = None
                    await loader.poll_records()
                    await asyncio.sleep(_POLL_INTERVAL_S if self.is_caught_up else 0)
                    if loader.is_lag_check_due:
                        await loader.skip_excess_lag()
            finally:
                self.is_caught_up = False


class _CacheLoader:
    """Reads every partition of the topics in `MAX_LAG_OFFSETS` through `consumer` into a new cache."""

    def __init__(self, consumer: Any, settings: Settings, partition_counts: dict[Topic, int]) -> None:
        self.cache = RecentOutputCache(settings)
        self._consumer = consumer
        self._partition_counts = partition_counts
        self._topics_by_partition = {
            TopicPartition(settings.get_topic_name(topic), partition_index): topic
            for topic in MAX_LAG_OFFSETS
            for partition_index in range(partition_counts[topic])
        }
        self._positions: dict[TopicPartition, int] = {}
        self._lag_checked_at_s = time.monotonic()

    @property
    def is_lag_check_due(self) -> bool:
        return time.monotonic() - self._lag_checked_at_s > _LAG_CHECK_INTERVAL_S

    async def assign_partitions(self) -> None:
        """Assign all partitions to the consumer, and seek to their log start offsets."""
        topic_partitions = list(self._topics_by_partition)
        self._consumer.assign(topic_partitions)
        log_start_offsets = await self._consumer.beginning_offsets(topic_partitions)
        for topic_partition, offset in log_start_offsets.items():
            self._seek_to_offset(topic_partition, offset)

    async def skip_excess_lag(self) -> dict[TopicPartition, int]:
        """Seek forward in each partition whose lag exceeds its share of `MAX_LAG_OFFSETS`. Return the end offsets."""
        end_offsets_request = self._consumer.end_offsets(list(self._topics_by_partition))
        end_offsets = await asyncio.wait_for(end_offsets_request, _REQUEST_TIMEOUT_S)
        for topic_partition, topic in self._topics_by_partition.items():
            max_lag = max(MAX_LAG_OFFSETS[topic] // self._partition_counts[topic], _MIN_OFFSETS_PER_PARTITION)
            min_position = end_offsets[topic_partition] - max_lag
            if self._positions[topic_partition] < min_position:
                self.cache.mark_partition_skipped(topic, topic_partition.partition)
                self._seek_to_offset(topic_partition, min_position)
        self._lag_checked_at_s = time.monotonic()
        return end_offsets

    def has_reached_offsets(self, offsets: dict[TopicPartition, int]) -> bool:
        return all(self._positions[topic_partition] >= offset for topic_partition, offset in offsets.items())

    async def poll_records(self) -> None:
        """Add one poll's records to `cache`. Raise `InputOffsetOutOfRangeError` if offsets are missing before them."""
        fetches_by_partition = await self._consumer.getmany(timeout_ms=_POLL_TIMEOUT_MS)
        for topic_partition, fetches in fetches_by_partition.items():
            for fetch in fetches:
                if fetch.start != self._positions[topic_partition]:
                    raise InputOffsetOutOfRangeError
                self.cache.add_batch(self._topics_by_partition[topic_partition], topic_partition.partition, fetch.batch)
                self._positions[topic_partition] = fetch.end

    def _seek_to_offset(self, topic_partition: TopicPartition, offset: int) -> None:
        self._positions[topic_partition] = offset
        self._consumer.seek(topic_partition, offset)
