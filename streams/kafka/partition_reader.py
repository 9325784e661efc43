"""Read offset ranges of partitions without joining a consumer group."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import TopicPartition

from ...schemas.topics import Topic
from ..settings import Settings
from .aiokafka_adapter import FetchConsumer, FetchedRange, close_with_timeout

READ_TIMEOUT_MS = 20_000


class InputOffsetOutOfRangeError(Exception):
    """A partition's log does not contain the offset that was being read."""


class PartitionReader:
    """Reads the committed records of the partition number `partition`, in any `Topic`."""

    def __init__(self, consumer: FetchConsumer, settings: Settings, partition: int) -> None:
        self._consumer = consumer
        self._settings = settings
        self._partition = partition

    async def get_offset_range(self, topic: Topic) -> tuple[int, int]:
        """Return the partition's first offset in `topic`, and the offset after its last committed record."""
        topic_partition = self._assign_partition(topic)
        self._consumer.pause(topic_partition)
        start_offsets = await self._consumer.beginning_offsets([topic_partition])
        end_offsets = await self._consumer.end_offsets([topic_partition])
        return start_offsets[topic_partition], end_offsets[topic_partition]

    async def iter_fetches(self, topic: Topic, start: int, end: int) -> AsyncIterator[FetchedRange]:
        """Yield contiguous ranges of `topic` that cover the offsets from `start` up to, but excluding, `end`."""
        topic_partition = self._assign_partition(topic)
        self._consumer.seek(topic_partition, max(start, 0))
        next_offset = start
        while next_offset < end:
            fetches_by_partition: dict[TopicPartition, Any] = await self._consumer.getmany(timeout_ms=READ_TIMEOUT_MS)
            fetches: list[FetchedRange] = fetches_by_partition.get(topic_partition, [])
            if not fetches:
                raise TimeoutError(
                    f"The broker returned no records of {topic_partition.topic} at offset {next_offset}."
                )
            for fetch in fetches:
                if fetch.start != next_offset:
                    raise InputOffsetOutOfRangeError(
                        f"{topic_partition.topic} skipped from offset {next_offset} to {fetch.start}."
                    )
                if next_offset < end:
                    yield _truncate_fetch(fetch, end)
                next_offset = fetch.end
            await asyncio.sleep(0)  # `getmany` does not yield to the event loop if it has buffered records.

    def _assign_partition(self, topic: Topic) -> TopicPartition:
        topic_partition = TopicPartition(self._settings.get_topic_name(topic), self._partition)
        self._consumer.assign([topic_partition])
        return topic_partition


def _truncate_fetch(fetch: FetchedRange, end_offset: int) -> FetchedRange:
    """Return the part of `fetch` before `end_offset`."""
    record_count = bisect_left(fetch.batch.offsets, end_offset)
    return fetch._replace(end=min(fetch.end, end_offset), batch=fetch.batch.slice_records(0, record_count))


@asynccontextmanager
async def open_fetch_consumer(settings: Settings, **options: Any) -> AsyncIterator[FetchConsumer]:
    consumer = FetchConsumer(settings, **options)
    try:
        await consumer.start()
        yield consumer
    finally:
        await close_with_timeout(consumer.stop())


@asynccontextmanager
async def open_partition_reader(settings: Settings, partition: int) -> AsyncIterator[PartitionReader]:
    async with open_fetch_consumer(settings, fetch_max_wait_ms=50) as consumer:
        yield PartitionReader(consumer, settings, partition)
