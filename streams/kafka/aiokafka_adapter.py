"""The aiokafka client subclasses. Only this module and `decompression.py` use aiokafka's private API.

aiokafka's version is pinned, and `tests/integration/test_client_internals.py` tests the contract. Every override is
per instance, so other aiokafka clients in the process are unaffected. The consumer reads committed records, within
size limits, and returns each fetch as one columnar batch.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from types import FunctionType
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.conn import AIOKafkaConnection, create_conn
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.errors import CorruptRecordException, GroupLoadInProgressError, for_code
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from ...processors.core.dead_letters import InputPartition
from ...processors.core.processor import ProcessorOutput, RecordBatch
from ...schemas.topics import Topic
from ..settings import Settings
from .clients import build_kafka_options
from .decompression import MAX_DECOMPRESSED_BYTES, BatchTooLargeError, limit_decompression

MAX_FETCH_BYTES = 1 << 20
"""The maximum size of a partition's fetch, and of the values of a `FetchedRange` with more than one record."""

_MAX_RANGE_RECORDS = 20_000
_DECOMPRESSED_BYTES_PER_POLL = 4 * MAX_FETCH_BYTES
"""The maximum decompressed bytes per partition and poll. Further batches are deferred to the next poll."""
_CONNECT_TIMEOUT_S = 10
_CLOSE_TIMEOUT_S = 1
_HEARTBEATS_PER_SESSION = 10


class FetchedRange(NamedTuple):
    """The committed records at the offsets from `start` up to, but excluding, `end`. `batch` may be empty."""

    start: int
    end: int
    batch: RecordBatch
    is_oversized: bool = False
    """Whether the range is a single batch that was skipped because it exceeds `MAX_DECOMPRESSED_BYTES`."""

    def add_oversize_dead_letter(self, output: ProcessorOutput, source: InputPartition) -> ProcessorOutput:
        """Add a dead letter for the offset range to `output` if `is_oversized`, and return `output`."""
        if self.is_oversized:
            detail = f"This batch decompresses to more than the limit of {MAX_DECOMPRESSED_BYTES} bytes."
            dead_letter = source.encode_unreadable_range(self.start, self.end, "too_large", detail)
            output.add_records(Topic.DEAD_LETTERS, [dead_letter])
        return output


async def _connect_with_timeout(host: str, port: int, **options: Any) -> AIOKafkaConnection:
    """Connect to `host` and `port` within `_CONNECT_TIMEOUT_S`. aiokafka's own timeout is 40 s, with no failover."""
    async with asyncio.timeout(_CONNECT_TIMEOUT_S):
        return await create_conn(host, port, **options)


_CLIENT_GLOBAL_OVERRIDES = {
    "create_conn": _connect_with_timeout,
    # Auto-creation would recreate a deleted topic with the broker's defaults: one partition, and no compaction.
    "MetadataRequest": partial(MetadataRequest, allow_auto_topic_creation=False),
}


def _copy_with_overrides(method: Any) -> Callable[..., Any]:
    """Return a copy of `method` whose global namespace is updated with `_CLIENT_GLOBAL_OVERRIDES`."""
    method_copy = FunctionType(
        method.__code__,
        method.__globals__ | _CLIENT_GLOBAL_OVERRIDES,
        argdefs=method.__defaults__,
        closure=method.__closure__,
    )
    method_copy.__kwdefaults__ = method.__kwdefaults__
    return method_copy


class _GuardedClient(AIOKafkaClient):
    """A network client that has a connect timeout and never creates a topic. aiokafka has an option for neither."""

    bootstrap = _copy_with_overrides(AIOKafkaClient.bootstrap)
    _get_conn = _copy_with_overrides(AIOKafkaClient._get_conn)
    _metadata_update = _copy_with_overrides(AIOKafkaClient._metadata_update)


def _drain_fetch_result(
    fetch_result: Any, partition: TopicPartition, _max_records: int | None = None
) -> list[FetchedRange]:
    """Return the records of `fetch_result`. This replaces `FetchResult.getall`, which spends 2 µs on each record."""
    if not fetch_result.has_more() or not fetch_result.check_assignment(partition):
        return []
    partition_records = fetch_result._partition_records
    batches = partition_records._records
    fetches: list[FetchedRange] = []
    records: list[Any] = []
    start_offset = end_offset = partition_records.next_fetch_offset

    with limit_decompression() as decompressor:
        while batches.has_next() and decompressor.decompressed_bytes < _DECOMPRESSED_BYTES_PER_POLL:
            batch = batches.next_batch()
            if not batch.validate_crc():
                raise CorruptRecordException(f"Invalid checksum in {partition} at offset {batch.base_offset}")
            if batch.is_transactional:
                partition_records._consume_aborted_up_to(batch.base_offset)
            if batch.is_control_batch:
                # Compaction may leave a control batch empty, which aiokafka's own check treats as an error.
                if any(ControlRecord.parse(marker.key) == ABORT_MARKER for marker in batch):
                    partition_records._aborted_producers.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in partition_records._aborted_producers):
                try:
                    records += batch
                except BatchTooLargeError:
                    fetches += _build_fetched_ranges(records, start_offset, end_offset)
                    fetches.append(
                        FetchedRange(end_offset, batch.next_offset, RecordBatch([], [], [], []), is_oversized=True)
                    )
                    records = []
                    start_offset = batch.next_offset
            end_offset = batch.next_offset
    fetches += _build_fetched_ranges(records, start_offset, end_offset)

    partition_records.next_fetch_offset = end_offset
    fetch_result._update_position()
    if not batches.has_next():
        partition_records._records_iterator = None
        fetch_result._partition_records = None
    return fetches


def _build_fetched_ranges(records: list[Any], start_offset: int, end_offset: int) -> list[FetchedRange]:
    """Split `records` into ranges that cover the offsets from `start_offset` up to `end_offset`.

    Each range is bounded by `_MAX_RANGE_RECORDS` and `MAX_FETCH_BYTES`, which limits head-of-line blocking.
    """
    if records and records[0].offset < start_offset:  # The first batch may begin before `start_offset`.
        records = [record for record in records if record.offset >= start_offset]
    record_values = [record.value for record in records]
    if len(records) > _MAX_RANGE_RECORDS or (
        len(records) > 1 and sum(map(len, filter(None, record_values))) > MAX_FETCH_BYTES
    ):
        middle_index = len(records) // 2
        middle_offset = records[middle_index].offset
        return [
            *_build_fetched_ranges(records[:middle_index], start_offset, middle_offset),
            *_build_fetched_ranges(records[middle_index:], middle_offset, end_offset),
        ]
    batch = RecordBatch(
        keys=[record.key for record in records],
        values=record_values,
        offsets=[record.offset for record in records],
        received_ms=[record.timestamp or 0 for record in records],
    )
    return [FetchedRange(start_offset, end_offset, batch)] if start_offset < end_offset else []


class _FetchResultBuffer(OrderedDict[TopicPartition, Any]):
    """The fetcher's results by partition. Insertion replaces a result's `getall` with `_drain_fetch_result`."""

    def __setitem__(self, partition: TopicPartition, fetch_result: Any) -> None:
        if isinstance(fetch_result, FetchResult):
            vars(fetch_result)["getall"] = partial(_drain_fetch_result, fetch_result, partition)
        super().__setitem__(partition, fetch_result)


async def _send_coordinator_request(coordinator: Any, request: Any) -> Any:
    """Send `request` to the group coordinator, and raise the top-level error of an OffsetFetch response.

    aiokafka ignores that error, concludes that no offset is committed, and consumes from the beginning.
    """
    response = await type(coordinator)._send_req(coordinator, request)
    error_code = getattr(response, "error_code", 0)
    if isinstance(request, OffsetFetchRequest) and error_code:
        error_type = for_code(error_code)
        if error_type.retriable and error_type is not GroupLoadInProgressError:
            coordinator.coordinator_dead()
        raise error_type()
    return response


def build_group_options(settings: Settings, group_id: str) -> dict[str, Any]:
    """Return the consumer options for a member of the group `group_id`."""
    session_timeout_ms = round(settings.session_timeout_s * 1000)
    return {
        "group_id": group_id,
        "session_timeout_ms": session_timeout_ms,
        "heartbeat_interval_ms": session_timeout_ms // _HEARTBEATS_PER_SESSION,
    }


class FetchConsumer(AIOKafkaConsumer):
    """A consumer of committed records whose `getmany` returns a list of `FetchedRange` for each partition."""

    def __init__(self, settings: Settings, **options: Any) -> None:
        super().__init__(
            **build_kafka_options(settings),
            enable_auto_commit=False,
            isolation_level="read_committed",
            auto_offset_reset="earliest",  # The caller detects a reset from `FetchedRange.start`.
            max_partition_fetch_bytes=MAX_FETCH_BYTES,
            **options,
        )
        self._client.__class__ = _GuardedClient

    async def start(self) -> None:
        await super().start()
        fetcher: Any = self._fetcher
        fetcher._records = _FetchResultBuffer(fetcher._records)
        vars(self._coordinator)["_send_req"] = partial(_send_coordinator_request, self._coordinator)


def create_producer(settings: Settings, **options: Any) -> AIOKafkaProducer:
    """Return an unstarted producer for `settings` that has a connect timeout and never creates a topic."""
    producer = AIOKafkaProducer(**build_kafka_options(settings), **options)
    producer.client.__class__ = _GuardedClient
    return producer


async def close_with_timeout(close_operation: Awaitable[None]) -> None:
    """Await `close_operation` for up to `_CLOSE_TIMEOUT_S`, without cancelling it. A TLS shutdown can take 30 s."""
    await asyncio.wait([asyncio.ensure_future(close_operation)], timeout=_CLOSE_TIMEOUT_S)


async def force_close_producer(producer: AIOKafkaProducer) -> None:
    """Close `producer` without a flush. `producer.stop` would block indefinitely if the broker is unreachable."""
    producer._closed = True
    with suppress(Exception, asyncio.CancelledError):
        async with asyncio.timeout(_CLOSE_TIMEOUT_S):
            await producer._sender.close()
    await close_with_timeout(producer.client.close())
