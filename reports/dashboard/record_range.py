"""The records of one meter in a bounded offset range at the end of a partition."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from ...processors.core.processor import RecordBatch
from ...schemas.topics import Topic
from ...streams.kafka.partition_reader import PartitionReader

MAX_SCANNED_OFFSETS = 1_000_000
MAX_SCANNED_BYTES = 128 << 20
_MAX_RETAINED_RECORDS = 30_000
_MAX_RETAINED_BYTES = 4 << 20
_INITIAL_CHUNK_OFFSETS = 128
_MAX_CHUNK_OFFSETS = 65_536
_CHUNK_GROWTH_FACTOR = 4


class _MeterRecord(NamedTuple):
    value: bytes
    offset: int
    received_ms: int
    """The Kafka timestamp of the record."""


class _ScanResult(NamedTuple):
    start_offset: int
    """The lowest offset that the scan reached."""
    start_received_ms: int | None
    """The Kafka timestamp at the start of the scanned range, or None if the range has no record."""
    records: list[_MeterRecord]
    """The meter's records from `start_offset` onward, in offset order."""


class MeterRecordRange:
    """Buffers the records with `meter_key` from the end of one partition of `topic`. An empty buffer is falsy."""

    def __init__(self, topic: Topic, meter_key: bytes) -> None:
        self._topic = topic
        self._meter_key = meter_key
        self._records: deque[_MeterRecord] = deque()
        self._start_offset = 0
        self._end_offset = 0
        self.start_received_ms: int | None = None
        """The Kafka timestamp of the first record in the range, which may belong to another meter."""
        self.is_complete = True
        """Whether the range starts at the log start offset of the partition."""

    def __len__(self) -> int:
        return len(self._records)

    @property
    def offset_count(self) -> int:
        return self._end_offset - self._start_offset

    def to_batch(self) -> RecordBatch:
        return RecordBatch(
            keys=[self._meter_key] * len(self._records),
            values=[record.value for record in self._records],
            offsets=[record.offset for record in self._records],
            received_ms=[record.received_ms for record in self._records],
        )

    async def fetch_new_records(self, reader: PartitionReader) -> None:
        """Extend the range to the log end offset, and evict the records that exceed the limits.

        If the records from `reader` are not contiguous with the buffer, the buffer is cleared first.
        """
        log_start_offset, log_end_offset = await reader.get_offset_range(self._topic)
        can_resume = log_start_offset <= self._end_offset <= log_end_offset
        min_offset = self._end_offset if can_resume else log_start_offset
        scan_result = await self._scan_backward(reader, min_offset, log_end_offset)

        is_contiguous = can_resume and scan_result.start_offset == self._end_offset
        if not is_contiguous:
            self._records = deque()
            self._start_offset = scan_result.start_offset
            self.start_received_ms = scan_result.start_received_ms
        self._records += scan_result.records
        self._start_offset = max(self._start_offset, log_start_offset)
        self._end_offset = log_end_offset
        self._evict_oldest_records(log_start_offset)
        self.is_complete = self._start_offset == log_start_offset

    def _evict_oldest_records(self, log_start_offset: int) -> None:
        """Drop records from the start while they precede `log_start_offset` or the buffer exceeds its limits."""
        byte_count = _count_value_bytes(self._records)
        while self._records and (
            self._records[0].offset < log_start_offset or _exceeds_buffer_limits(len(self._records), byte_count)
        ):
            evicted_record = self._records.popleft()
            byte_count -= len(evicted_record.value)
            self._start_offset = max(self._start_offset, evicted_record.offset + 1)
            self.start_received_ms = evicted_record.received_ms

    async def _scan_backward(self, reader: PartitionReader, min_offset: int, end_offset: int) -> _ScanResult:
        """Read chunks from `end_offset` down to `min_offset`, or until a scan limit or a buffer limit is reached.

        The first chunk is small and the later ones grow, because the record sizes are not known in advance.
        """
        min_offset = max(min_offset, end_offset - MAX_SCANNED_OFFSETS)
        chunk_offset_count = _INITIAL_CHUNK_OFFSETS
        chunk_end_offset = end_offset
        scanned_byte_count = 0
        start_received_ms = None
        records: list[_MeterRecord] = []
        while chunk_end_offset > min_offset and not _exceeds_buffer_limits(len(records), _count_value_bytes(records)):
            chunk_start_offset = max(min_offset, chunk_end_offset - chunk_offset_count)
            chunk_records: list[_MeterRecord] = []
            fetch_start_times_ms: list[int] = []
            async for fetch in reader.iter_fetches(self._topic, chunk_start_offset, chunk_end_offset):
                scanned_byte_count += sum(map(len, filter(None, fetch.batch.values)))
                if scanned_byte_count > MAX_SCANNED_BYTES:
                    # The partly read chunk is discarded, because it is not contiguous with `records`.
                    return _ScanResult(chunk_end_offset, start_received_ms, records)
                fetch_start_times_ms += fetch.batch.received_ms[:1]
                chunk_records += self._select_meter_records(fetch.batch)
            records = chunk_records + records
            start_received_ms = min(fetch_start_times_ms, default=start_received_ms)
            chunk_end_offset = chunk_start_offset
            chunk_offset_count = min(_CHUNK_GROWTH_FACTOR * chunk_offset_count, _MAX_CHUNK_OFFSETS)
        return _ScanResult(chunk_end_offset, start_received_ms, records)

    def _select_meter_records(self, batch: RecordBatch) -> list[_MeterRecord]:
        return [
            _MeterRecord(batch.values[index] or b"", batch.offsets[index], batch.received_ms[index])
            for index, key in enumerate(batch.keys)
            if key == self._meter_key
        ]


RecordRangesByTopic = dict[Topic, MeterRecordRange]


def _count_value_bytes(records: Iterable[_MeterRecord]) -> int:
    return sum(len(record.value) for record in records)


def _exceeds_buffer_limits(record_count: int, byte_count: int) -> bool:
    return record_count > _MAX_RETAINED_RECORDS or byte_count > _MAX_RETAINED_BYTES
