"""The record types of the internal topic that totally orders the inputs of the sales agent."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from .sales import BilledSales, DailyWeather, EconomicIndicator


class MeteredMonth(Struct, frozen=True):
    """One partition's running total for a region and month. A later record with the same `source` replaces it."""

    region: str
    month: Annotated[int, Meta(ge=1999 * 12, lt=2110 * 12)]
    source: str
    import_j: int
    export_j: int
    covered_ms: Annotated[list[int], Meta(min_length=31, max_length=31)]
    """The duration that readings cover on each day of the month, summed over the meters."""


class SalesAgentInput(Struct, frozen=True, omit_defaults=True):
    """One input of the sales agent. A record without a payload only advances the stream time."""

    format: Literal[1]
    billed: BilledSales | None = None
    weather: DailyWeather | None = None
    economy: EconomicIndicator | None = None
    metered: MeteredMonth | None = None

    @property
    def region(self) -> str | None:
        """The region of the payload, or None if there is no payload."""
        payload = self.billed or self.weather or self.metered or self.economy
        return payload.region if payload else None
