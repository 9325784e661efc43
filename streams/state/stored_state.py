"""The headers and offset metadata that are stored in Kafka and Redis together with a processor's state."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from ...processors.core.processor import Snapshot, decode_versioned_header

STATE_FORMAT_VERSION = 1
HEADER_KEY = b""
"""The key of the `SnapshotHeader` among the meters' entries. No meter id is empty."""


class StateEpoch(Struct, frozen=True):
    """An uninterrupted history of a partition. Within one epoch, the state at a given offset is always the same."""

    id: str
    fingerprint: str
    partitions: int
    """The partition count of the input topic."""


class OffsetMetadata(Struct, frozen=True):
    """The metadata of a committed offset: its epoch, and the position and time of the last changelog snapshot."""

    state_epoch: StateEpoch = msgspec.field(name="lineage")
    changelog_offset: int = msgspec.field(name="backup_offset")
    changelog_reading_count: int = msgspec.field(name="backup_readings")
    changelog_time_s: float = msgspec.field(name="backup_time_s")
    format: int = STATE_FORMAT_VERSION


class SnapshotHeader(Struct, frozen=True):
    """The header of a snapshot in a checkpoint or a changelog."""

    state_epoch: StateEpoch = msgspec.field(name="lineage")
    offset: int
    """The state includes all input before this offset."""
    output_offsets: dict[str, int]
    """By default topic name, the offset before which the state accounts for all output."""
    owner: str
    """A random token of the partition task that wrote the snapshot."""
    processor: msgspec.Raw
    """The processor's own header, `Snapshot.header`."""
    format: int = STATE_FORMAT_VERSION


class StoredState(NamedTuple):
    snapshot_header: SnapshotHeader
    snapshot: Snapshot


def parse_stored_state(entries: dict[bytes, bytes]) -> StoredState | None:
    """Return the state in the `entries` of a checkpoint or a changelog partition, or None if they have no header.

    The header is removed from `entries`, which becomes part of the result.
    """
    encoded_header = entries.pop(HEADER_KEY, None)
    if encoded_header is None:
        return None
    header = decode_versioned_header(encoded_header, SnapshotHeader, STATE_FORMAT_VERSION)
    return StoredState(header, Snapshot(bytes(header.processor), entries))


def parse_offset_metadata(metadata: str) -> OffsetMetadata | None:
    """Decode `metadata`. Return None if another client committed the offset, as in a manual reset."""
    try:
        return msgspec.json.decode(metadata, type=OffsetMetadata)
    except msgspec.DecodeError:
        return None
