"""The header of the meter processor's snapshots."""

from typing import Any

import msgspec
from msgspec import Struct

from ..core.processor import Snapshot, decode_versioned_header
from ..power.reconciliation import StoredPowerState
from ..power.state import PowerLayout, describe_power_state
from .home_state import HomeStateHeader, select_power_rows

STATE_FORMAT = 1


class MeterStateHeader(Struct, frozen=True):
    layout: PowerLayout
    homes: HomeStateHeader
    """The layout of the home rows, and the partition-wide alert state."""
    stream_time_ms: int = msgspec.field(name="clock_ms")
    counts: dict[str, int]
    """The cumulative number of inputs by status: `used`, `duplicate`, `late` and `rejected`."""
    format: int = STATE_FORMAT
    """The version of the snapshot format."""


def decode_meter_header(header: bytes) -> MeterStateHeader:
    return decode_versioned_header(header, MeterStateHeader, STATE_FORMAT)


def load_power_state(snapshot: Snapshot) -> StoredPowerState:
    """Return the unpacked power rows of `snapshot`, which may have any model and settings."""
    layout = decode_meter_header(snapshot.header).layout
    stored_rows = select_power_rows(snapshot).entries
    meter_ids = [key.decode() for key in stored_rows]
    return StoredPowerState(layout, meter_ids, layout.unpack_stored_rows(list(stored_rows.values())))


def describe_meter(header: bytes, stored_row: bytes) -> dict[str, Any]:
    """Return the power state in `stored_row`, read with the layout in `header`, for `wattsift inspect`."""
    return describe_power_state(decode_meter_header(header).layout, stored_row)
