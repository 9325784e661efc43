"""Convert between datetimes, which are RFC 3339 in JSON, and the internal milliseconds since the Unix epoch."""

from datetime import UTC, datetime
from typing import Annotated

from msgspec import Meta

Timestamp = Annotated[datetime, Meta(tz=True)]

QUARTER_HOUR_MS = 900_000
DAY_MS = 86_400_000


def from_epoch_ms(time_ms: int) -> datetime:
    """Return `time_ms` as a datetime in UTC."""
    return datetime.fromtimestamp(time_ms / 1000, UTC)


def to_epoch_ms(time: datetime) -> int:
    """Return `time` in milliseconds since the Unix epoch, rounded down."""
    return round(time.timestamp() * 1e6) // 1000
