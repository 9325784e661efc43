"""The settings that affect the records of `appliance-energy`."""

from typing import Annotated, Literal, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, Field

from ..core.calendar import RegionSettings, TimeRange, parse_time_range

_Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_WEEKDAYS = get_args(_Weekday)
_Price = Annotated[float, Field(ge=-1e6, le=1e6)]


def _abbreviate_weekday(weekday: object) -> str:
    return str(weekday)[:3].lower()


class TariffPeriod(BaseModel, extra="forbid"):
    price_per_kwh: _Price
    hours: TimeRange = "00:00-24:00"
    days: list[Annotated[_Weekday, BeforeValidator(_abbreviate_weekday)]] = list(_WEEKDAYS)
    months: list[Annotated[int, Field(ge=1, le=12)]] = list(range(1, 13))


class Tariff(BaseModel, extra="forbid"):
    price_per_kwh: _Price
    periods: list[TariffPeriod] = Field(default=[], max_length=1000)
    """Where periods overlap, the one listed later takes precedence."""

    def build_price_table(self) -> NDArray[np.float64]:
        """Return the mean price per kWh in local time, with shape (months, weekdays, quarter-hours of the day)."""
        minute_prices = np.full((12, 7, 1440), self.price_per_kwh)
        for period in self.periods:
            month_indices = np.array(period.months, int) - 1
            weekday_indices = np.array([_WEEKDAYS.index(weekday) for weekday in period.days], int)
            minute_mask = parse_time_range(period.hours)
            minute_prices[np.ix_(month_indices, weekday_indices, minute_mask)] = period.price_per_kwh
        return minute_prices.reshape(12, 7, 96, 15).mean(axis=3)


class EnergySettings(RegionSettings):
    interval_stamp: Literal["start", "end"] = Field(
        default="start", description="Whether an interval's `timestamp` is its `start` or its `end`."
    )
    tariff: Tariff | None = Field(default=None, description="Prices, for the [cost of energy](energy.md#cost).")
