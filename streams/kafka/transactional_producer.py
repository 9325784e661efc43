"""The transactional producer of one input partition."""

import asyncio
from collections.abc import Callable, Collection

from aiokafka import AIOKafkaProducer, TopicPartition

from ...processors.core.processor import KeyValue
from ...schemas.topics import Topic
from ..serde.avro_serializer import encode_records
from ..settings import Settings
from .aiokafka_adapter import create_producer, force_close_producer
from .clients import MAX_BATCH_BYTES

TRANSACTION_TIMEOUT_MS = 300_000
"""The transaction timeout, which allows for writing a large snapshot to the changelog under a broker quota.

The open transaction of a crashed worker is aborted sooner, when the partition's next owner starts.
"""

_REQUEST_TIMEOUT_S = 30
"""The timeout of each producer operation, because an idempotent producer retries indefinitely."""


async def write_records(
    producer: AIOKafkaProducer,
    topic_name: str,
    partition: int,
    records: list[KeyValue],
    on_progress: Callable[[], None] = lambda: None,
) -> int:
    """Write `records` in order to `partition` of `topic_name`, await acknowledgement, and return the end offset."""
    written_count = 0
    end_offset = 0
    while written_count < len(records):
        batch = producer.create_batch()
        for record_index in range(written_count, len(records)):
            key, value = records[record_index]
            if batch.append(timestamp=None, key=key, value=value) is None:
                break
        written_count += batch.record_count()
        async with asyncio.timeout(_REQUEST_TIMEOUT_S):
            acknowledgement = await producer.send_batch(batch, topic_name, partition=partition)
            record_metadata = await acknowledgement
        end_offset = record_metadata.offset + batch.record_count()
        on_progress()
    return end_offset


class TransactionalProducer:
    """Writes the output of `input_partition` and commits its offset, in one transaction."""

    def __init__(
        self,
        settings: Settings,
        input_partition: TopicPartition,
        broadcast_topics: Collection[Topic],
        on_progress: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._input_partition = input_partition
        self._broadcast_topics = broadcast_topics
        self._on_progress = on_progress
        self._producer = create_producer(
            settings,
            transactional_id=f"{settings.group_id}-{input_partition.topic}-{input_partition.partition}",
            transaction_timeout_ms=TRANSACTION_TIMEOUT_MS,
            max_batch_size=MAX_BATCH_BYTES,
            retry_backoff_ms=50,
        )

    async def fence_previous_owner(self) -> None:
        """Abort the open transaction of the partition's previous owner, and make all its later writes fail."""
        async with asyncio.timeout(_REQUEST_TIMEOUT_S):
            await self._producer.start()

    async def begin_transaction(self) -> None:
        async with asyncio.timeout(_REQUEST_TIMEOUT_S):
            await self._producer.begin_transaction()

    async def write_to_topic(self, topic: Topic, records: list[KeyValue]) -> int:
        """Write `records` to the target partitions of `topic`, and return the last partition's end offset."""
        topic_name = self._settings.get_topic_name(topic)
        records = await encode_records(self._settings, topic, records)
        end_offset = 0
        for partition in await self._get_target_partitions(topic):
            end_offset = await write_records(self._producer, topic_name, partition, records, self._on_progress)
        return end_offset

    async def _get_target_partitions(self, topic: Topic) -> list[int]:
        if topic in self._broadcast_topics:
            async with asyncio.timeout(_REQUEST_TIMEOUT_S):
                return sorted(await self._producer.partitions_for(self._settings.get_topic_name(topic)))
        return [0 if topic == Topic.REGION_NEWS else self._input_partition.partition]

    async def commit_transaction(self, next_offset: int, metadata: str) -> None:
        """Commit the written records together with `next_offset` and its `metadata`."""
        offsets = {self._input_partition: (next_offset, metadata)}
        async with asyncio.timeout(_REQUEST_TIMEOUT_S):
            await self._producer.send_offsets_to_transaction(offsets, self._settings.group_id)
            await self._producer.commit_transaction()

    async def close(self) -> None:
        await asyncio.shield(force_close_producer(self._producer))
