"""Send records to the input topics."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import chain, islice

import msgspec
import polars as pl
from aiokafka import AIOKafkaProducer
from aiokafka.errors import KafkaError
from aiokafka.partitioner import DefaultPartitioner

from ..processors.core.processor import KeyValue
from ..processors.sales.router import REGION_INPUT_TOPICS
from ..schemas.reading_table import add_missing_columns
from ..schemas.sales import BilledSales, DailyWeather, EconomicIndicator
from ..schemas.topics import Topic
from .kafka.aiokafka_adapter import create_producer, force_close_producer
from .kafka.clients import MAX_BATCH_BYTES, wrap_kafka_error
from .kafka.event_loop import run_coroutine
from .kafka.transactional_producer import write_records
from .serde.avro_serializer import encode_records
from .settings import Settings
from .topics import get_partition_count

_CHUNK_ROWS = 200_000
_WIRE_FIELDS_BY_KIND = (
    ("power_w", None),
    ("apparent_power_va", None),
    ("energy_kwh", "export_kwh"),
    ("register_kwh", "export_register_kwh"),
)
"""The record fields of the import value and the export value, indexed by the `kind_index` column."""


def encode_readings(table: pl.DataFrame, pack: int = 1) -> list[KeyValue]:
    """Encode `table`, which has some or all columns of a readings table, with up to `pack` readings per record."""
    power_w = pl.col("watts")
    # `is_variant` marks apparent power in a power row, and a cumulative register in an energy row.
    is_variant = pl.when(power_w.is_not_null()).then(pl.col("apparent")).otherwise("register").fill_null(False)
    table = add_missing_columns(table).select(
        "meter_id",
        "region",
        "interval_s",
        "export_kwh",
        "time_ms",
        kind_index=(pl.when(power_w.is_null()).then(2).otherwise(0) + is_variant.cast(pl.Int8)).cast(pl.Int8),
        value=power_w.fill_null(pl.col("energy_kwh")),
    )
    if pack > 1:
        table = _pack_readings(table, pack)
    timestamp = pl.col("time_ms").cast(pl.Datetime("ms")).dt.strftime("%Y-%m-%dT%H:%M:%S%.fZ")
    table = table.with_columns(timestamp=timestamp)

    optional_fields = [name for name in ("region", "interval_s", "offsets_s") if name in table and table[name].count()]
    json_expressions = []
    for kind_index in table["kind_index"].unique():
        import_field, export_field = _WIRE_FIELDS_BY_KIND[kind_index]
        value_columns = [pl.col("value").alias(import_field)]
        if export_field and table["export_kwh"].explode().count():
            value_columns.append(pl.col("export_kwh").alias(export_field))
        record = pl.struct("meter_id", "timestamp", *value_columns, *optional_fields)
        json_expressions.append(pl.when(pl.col("kind_index") == kind_index).then(record.struct.json_encode()))
    if not json_expressions:
        return []
    return table.select("meter_id", value=pl.coalesce(json_expressions)).cast(pl.Binary).rows()


def _pack_readings(table: pl.DataFrame, max_readings_per_record: int) -> pl.DataFrame:
    """Group `table` by meter and kind into rows of up to `max_readings_per_record` values and time offsets."""
    time_ms = pl.col("time_ms")
    # A packed record has either `interval_s` or `offsets_s`, so readings with an interval length must be contiguous.
    follows_gap = (time_ms.diff() != pl.col("interval_s") * 1000).fill_null(False)
    record_groups = table.group_by(
        "meter_id",
        "kind_index",
        "region",
        "interval_s",
        maintain_order=True,
        record_index=(pl.int_range(pl.len()) // max_readings_per_record).over("meter_id"),
        gap_count=follows_gap.cum_sum().over("meter_id", "kind_index"),
    )
    packed_table = record_groups.agg(
        time_ms.first(), "value", "export_kwh", offsets_s=(time_ms - time_ms.first()) / 1000
    )
    return packed_table.with_columns(offsets_s=pl.when(pl.col("interval_s").is_null()).then("offsets_s"))


class TopicPublisher:
    """Sends records to one topic, and partitions them by key as Java's and kafka-python's producers do."""

    def __init__(self, producer: AIOKafkaProducer, settings: Settings, topic: Topic, partition_count: int) -> None:
        self._producer = producer
        self._settings = settings
        self._topic = topic
        self._partitions = list(range(partition_count))
        self._partition_by_key: dict[bytes | None, int] = {}

    async def send_records(self, records: Iterable[KeyValue]) -> None:
        """Send each of `records` to the partition of its key, and wait for the acknowledgements."""
        records_by_partition: dict[int, list[KeyValue]] = defaultdict(list)
        for record in records:
            key = record[0]
            partition = self._partition_by_key.get(key)
            if partition is None:
                partition = DefaultPartitioner()(key, self._partitions, self._partitions)
                self._partition_by_key[key] = partition
            records_by_partition[partition].append(record)
        for partition, partition_records in records_by_partition.items():
            await self.send_to_partition(partition, partition_records)

    async def send_to_partition(self, partition: int, records: list[KeyValue]) -> int:
        """Send `records` to `partition`, and return the partition's end offset."""
        records = await encode_records(self._settings, self._topic, records)
        return await write_records(self._producer, self._settings.get_topic_name(self._topic), partition, records)


@asynccontextmanager
async def open_publisher(settings: Settings, topic: Topic = Topic.AGGREGATE_POWER) -> AsyncIterator[TopicPublisher]:
    """Yield a publisher for `topic`, and convert `KafkaError` and `TimeoutError` to `WattsiftError`."""
    partition_count = get_partition_count(settings, topic)
    producer = create_producer(settings, enable_idempotence=True, max_batch_size=MAX_BATCH_BYTES)
    try:
        await producer.start()
        yield TopicPublisher(producer, settings, topic, partition_count)
    except (KafkaError, TimeoutError) as error:
        raise wrap_kafka_error("Kafka did not accept all the records", error, "Sending them again is safe.") from error
    finally:
        await force_close_producer(producer)


def publish_records(settings: Settings, topic: Topic, records: Iterable[KeyValue]) -> None:
    """Send `records` to `topic` in order, and block until every record is acknowledged."""

    async def send_in_chunks(remaining_records: Iterator[KeyValue]) -> None:
        async with open_publisher(settings, topic) as publisher:
            while chunk := list(islice(remaining_records, _CHUNK_ROWS)):
                await publisher.send_records(chunk)

    run_coroutine(send_in_chunks(iter(records)))


def publish_region_records(
    settings: Settings, records: Sequence[BilledSales | DailyWeather | EconomicIndicator]
) -> Topic:
    """Send `records`, which must all have the same type, to the topic for that type, and return the topic."""
    topic = next(
        topic for topic, (record_type, _) in REGION_INPUT_TOPICS.items() if isinstance(records[0], record_type)
    )
    publish_records(settings, topic, ((record.region.encode(), msgspec.json.encode(record)) for record in records))
    return topic


def publish_readings(settings: Settings, table: pl.DataFrame, pack: int = 1) -> pl.DataFrame:
    """Send the readings in `table` in order, up to `pack` per record, and wait for the acknowledgements.

    Return the rows that were skipped because they have no meter id, time or value.
    """
    table = add_missing_columns(table).fill_nan(None)
    has_value = pl.any_horizontal(pl.col("watts", "energy_kwh").is_not_null())
    is_valid = pl.all_horizontal(pl.col("meter_id", "time_ms").is_not_null()) & has_value
    chunks = table.filter(is_valid).iter_slices(_CHUNK_ROWS)
    records = chain.from_iterable(encode_readings(chunk, pack) for chunk in chunks)
    publish_records(settings, Topic.AGGREGATE_POWER, records)
    return table.filter(~is_valid)
