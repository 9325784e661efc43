"""The protocol between a processor and the drivers that call it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntFlag
from hashlib import sha256
from typing import NamedTuple, Protocol, TypeVar

import msgspec
from pydantic import BaseModel

from ...schemas.errors import WattsiftError
from ...schemas.topics import Topic

T = TypeVar("T")
KeyValue = tuple[bytes | None, bytes | None]

_encode_json = msgspec.json.Encoder().encode


class RecordBatch(NamedTuple):
    """Records of one partition, in order, as columns."""

    keys: list[bytes | None]
    values: list[bytes | None]
    offsets: list[int]
    received_ms: list[int]
    """Each record's Kafka timestamp, which is a processor's only time source other than the readings' timestamps."""

    def slice_records(self, start: int, stop: int | None = None) -> "RecordBatch":
        record_slice = slice(start, stop)
        return RecordBatch(
            self.keys[record_slice],
            self.values[record_slice],
            self.offsets[record_slice],
            self.received_ms[record_slice],
        )


@dataclass
class ProcessorOutput:
    """The records to publish, by topic."""

    records: dict[Topic, list[KeyValue]] = field(default_factory=dict)
    has_erased_state: bool = False
    """A meter was forgotten or has expired, so the checkpoint and the changelog must be written now."""

    def add_records(self, topic: Topic, records: list[KeyValue]) -> None:
        if records:
            self.records.setdefault(topic, []).extend(records)

    def add_output(self, other: "ProcessorOutput") -> None:
        for topic, records in other.records.items():
            self.add_records(topic, records)
        self.has_erased_state |= other.has_erased_state


class BatchPart(NamedTuple):
    """The output of consecutive records of a batch. The processor's state includes exactly the records up to `stop`."""

    stop: int
    """The index in the batch after the part's last record."""
    output: ProcessorOutput


class SnapshotTarget(IntFlag):
    """Where a snapshot is stored. A processor tracks its changes separately for each target."""

    CHECKPOINT = 1
    CHANGELOG = 2


class Snapshot(NamedTuple):
    header: bytes
    """JSON of the state that the partition's meters share."""
    entries: dict[bytes, bytes]
    """The serialized state rows, by key."""
    removed_keys: frozenset[bytes] = frozenset()


class Processor:
    """The state of one partition. Its output depends only on the records and their order.

    A stateless processor needs only `process` and `counts`.
    """

    fingerprint = ""
    """Equal for two processors only if they produce the same output and can restore each other's snapshots."""
    counts: Counter[str]
    """The number of inputs so far that were used, duplicate, late or rejected."""

    @property
    def meter_count(self) -> int:
        return 0

    def process(self, batch: RecordBatch) -> ProcessorOutput:
        raise NotImplementedError

    def process_in_parts(self, batch: RecordBatch) -> Iterator[BatchPart]:
        """Process `batch` lazily, yielding parts of bounded output size. The last part's `stop` is the batch length."""
        yield BatchPart(len(batch.offsets), self.process(batch))

    def punctuate(self, now_ms: int) -> ProcessorOutput:
        """Return the records for internal topics that are due at the wall-clock time `now_ms`. They are idempotent."""
        return ProcessorOutput()

    def snapshot(self, target: SnapshotTarget, full: bool) -> Snapshot:
        """Return all state if `full`, or else the state that has changed since the last snapshot for `target`."""
        raise NotImplementedError

    def restore(self, snapshot: Snapshot) -> None:
        """Load the full `snapshot`, which must have the same fingerprint, into a new processor."""
        raise NotImplementedError

    def migrate_state(self, previous: Snapshot | None) -> None:
        """Load the fingerprint-independent state of `previous`. A rebuild calls this at the offset of `previous`."""

    def reconcile_outputs(
        self, previous: Snapshot | None, published: Mapping[Topic, Iterable[bytes]]
    ) -> ProcessorOutput:
        """End a rebuild: return records that close the predecessor's open events and alerts, and suppress duplicates.

        `previous` is the predecessor's last snapshot, under any fingerprint. `published` is the later output, by topic.
        """
        return ProcessorOutput()


class _MeterRecord(Protocol):
    @property
    def meter_id(self) -> str | None: ...


def compute_fingerprint(state_format: int, model_id: str, settings: BaseModel, settings_type: type[BaseModel]) -> str:
    """Return a hash of `state_format`, `model_id` and the fields of `settings` that `settings_type` declares."""
    settings_by_name = settings.model_dump(include=set(settings_type.model_fields))
    setting_values = [
        float(value) if isinstance(value, int) else value for _, value in sorted(settings_by_name.items())
    ]
    return sha256(msgspec.json.encode([state_format, model_id, setting_values], order="sorted")).hexdigest()[:16]


def encode_keyed_records(records: Iterable[_MeterRecord]) -> list[KeyValue]:
    """Encode `records` as JSON, each with its `meter_id` as the key."""
    return [(record.meter_id.encode() if record.meter_id else None, _encode_json(record)) for record in records]


def decode_versioned_header(header: bytes, header_type: type[T], expected_format: int) -> T:
    """Decode the JSON `header` as `header_type`. Raise WattsiftError unless its `format` is `expected_format`."""
    stored_format = msgspec.json.decode(header).get("format")
    if stored_format != expected_format:
        raise WattsiftError(
            f"The stored state has format {stored_format}; this wattsift reads {expected_format}. Upgrade it."
        )
    return msgspec.json.decode(header, type=header_type)


def decode_valid_records(values: Iterable[bytes], record_type: type[T]) -> Iterator[T]:
    """Yield the `values` that decode as `record_type`. Another producer may have written other records to the topic."""
    decode = msgspec.json.Decoder(record_type).decode
    for value in values:
        with suppress(msgspec.DecodeError):
            yield decode(value)
