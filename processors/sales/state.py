"""The per-region state of the sales processor. Explicit field names are the keys of stored snapshots."""

from hashlib import blake2b

import msgspec
from msgspec import Struct, field

from ...schemas.dead_letters import DeadLetterReason
from ...schemas.sales import BilledSales, MonthlyFeatures, SalesForecast
from ...schemas.sales_agent_input import MeteredMonth

STATE_FORMAT = 1


class PublishedRevision(Struct, frozen=True, gc=False):
    """Identifies the last published record of a month's features or of a region's forecast."""

    revision: int = 0
    version: str = ""
    """A digest of the features, or of the forecast's inputs."""


class MonthState(Struct, gc=False):
    """The inputs that were received for one region and month."""

    billed: BilledSales | None = None
    temperatures_by_day: dict[int, float] = field(default_factory=dict, name="daily_c")
    """The mean temperature in Celsius, by day of the month."""
    billed_received_ms: int = field(default=0, name="billed_ms")
    """The stream time at which `billed` was received."""
    metered: dict[str, MeteredMonth] = field(default_factory=dict)
    """The latest metered total from each source partition."""
    last_published: PublishedRevision = field(default=PublishedRevision(), name="said")


class RegionState(Struct):
    """The state of a region that belongs to no single month."""

    gdp_by_period: dict[str, float] = field(default_factory=dict, name="gdp")
    last_published: PublishedRevision = field(default=PublishedRevision(), name="said")
    last_pending_input_ms: int = field(default=0, name="changed_ms")
    """The stream time of the latest unpublished input, or 0 if every input is published."""
    first_pending_input_ms: int = field(default=0, name="waiting_ms")
    """The stream time of the oldest unpublished input, or 0 if every input is published."""
    next_close_ms: int = field(default=0, name="closes_ms")
    """The time at which the earliest open month closes, or 0 if no month is open."""


class RegionHistory(Struct):
    """The complete state of one region."""

    name: str
    state: RegionState
    months: dict[int, MonthState]


class SalesStateHeader(Struct, frozen=True):
    stream_time_ms: int = field(name="clock_ms")
    counts: dict[str, int]
    format: int = STATE_FORMAT


class RegionUpdate(Struct):
    """The records to publish for a region, and the resulting changes to its state."""

    features: list[MonthlyFeatures]
    next_close_ms: int
    forecast: SalesForecast | None = None
    errors: list[tuple[DeadLetterReason, str]] = field(default_factory=list)
    """The reason and detail of each dead letter."""
    last_published: PublishedRevision | None = None
    """The new value of `RegionState.last_published`, or None if the forecast's inputs are unchanged."""


def compute_digest(*digest_inputs: object) -> str:
    """Return a 128-bit hexadecimal digest of the JSON encoding of `digest_inputs`."""
    return blake2b(msgspec.json.encode(digest_inputs), digest_size=16).hexdigest()


def compute_features_version(features: MonthlyFeatures) -> str:
    """Return a digest of `features` that ignores its revision."""
    return compute_digest(msgspec.structs.replace(features, revision=0))
