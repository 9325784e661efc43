"""Read the committed records of a topic."""

import logging
from collections.abc import AsyncGenerator, Iterator
from contextlib import closing
from typing import Any

from aiokafka import TopicPartition
from aiokafka.errors import KafkaError

from ..schemas.errors import WattsiftError
from ..schemas.topics import Topic
from .kafka.aiokafka_adapter import FetchedRange
from .kafka.clients import wrap_kafka_error
from .kafka.event_loop import iter_async_generator
from .kafka.partition_reader import READ_TIMEOUT_MS, open_fetch_consumer
from .serde.avro_deserializer import decode_to_json
from .settings import Settings
from .topics import get_partition_count

log = logging.getLogger(__name__)


def find_topic(settings: Settings, name: str) -> Topic:
    """Return the topic whose default or configured name is `name`."""
    for topic in Topic:
        if name in (topic, settings.get_topic_name(topic)):
            return topic
    raise WattsiftError(f"There is no topic {name!r}. The topics are {', '.join(Topic)}.")


def tail(
    settings: Settings, topic: Topic, last: int | None = None, follow: bool = False, meter_id: str | None = None
) -> Iterator[bytes]:
    """Yield the values of `topic` lazily, with Avro converted to JSON.

    Each partition is read from `last` offsets before its end, or from its beginning if `last` is None. With `follow`,
    the iterator waits for new records. With `meter_id`, only the records with that key are yielded.
    """
    topic_name = settings.get_topic_name(topic)
    partitions = [TopicPartition(topic_name, partition) for partition in range(get_partition_count(settings, topic))]
    key_filter = meter_id and meter_id.encode()
    try:
        with closing(iter_async_generator(_iter_fetches(settings, partitions, last, follow))) as fetches:
            for fetch in fetches:
                if fetch.is_oversized:
                    log.warning(
                        "Offsets %d to %d exceed the decompression limit, and are skipped.", fetch.start, fetch.end - 1
                    )
                for key, value in zip(fetch.batch.keys, fetch.batch.values, strict=True):
                    if value is not None and key_filter in (None, key):
                        yield decode_to_json(settings, topic, value)
    except (KafkaError, TimeoutError) as error:
        raise wrap_kafka_error(f"{topic_name} can't be read", error) from error


async def _iter_fetches(
    settings: Settings, partitions: list[TopicPartition], last_offset_count: int | None, follow: bool
) -> AsyncGenerator[FetchedRange, None]:
    # kafka-python's consumer is not used, because it decompresses only gzip natively, and has no size limit.
    async with open_fetch_consumer(settings, fetch_max_wait_ms=100) as consumer:
        consumer.assign(partitions)
        next_offsets = await consumer.beginning_offsets(partitions)
        end_offsets = await consumer.end_offsets(partitions)
        for partition in partitions:
            if last_offset_count is not None:
                next_offsets[partition] = max(next_offsets[partition], end_offsets[partition] - last_offset_count)
            consumer.seek(partition, next_offsets[partition])
        while follow or any(next_offsets[partition] < end_offsets[partition] for partition in partitions):
            fetches_by_partition: dict[TopicPartition, Any] = await consumer.getmany(timeout_ms=READ_TIMEOUT_MS)
            if not (fetches_by_partition or follow):
                raise TimeoutError("The broker returned no records.")
            for partition, fetches in fetches_by_partition.items():
                next_offsets[partition] = fetches[-1].end
                for fetch in fetches:
                    yield fetch
