"""Counts of days, weekend days and public holidays in each month."""

import re
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.errors import WattsiftError
from .series import FloatArray

_EPOCH_MONTH = 1970 * 12
"""The month index of NumPy's epoch."""
# Weekdays are numbered from 0 for Monday.
_EPOCH_WEEKDAY = 3
_SATURDAY = 5
_SUNDAY = 6


class MonthlyDayCounts(NamedTuple):
    """The number of days of each type. Each array has one element per month."""

    days: FloatArray
    saturdays: FloatArray
    sundays: FloatArray
    holidays: FloatArray
    weekday_holidays: FloatArray
    long_holidays: FloatArray
    """Holidays that are adjacent to another holiday, such as the days of Korea's lunar New Year and Chuseok."""


@cache
def _load_country_codes() -> frozenset[str]:
    from holidays.registry import COUNTRIES

    return frozenset(codes[1] for codes in COUNTRIES.values())


def resolve_country(region: str, country_code: str | None = None) -> str | None:
    """Return `country_code` in upper case, or else the ISO code that `region` starts with, as in KR or KR-Busan.

    Raise `WattsiftError` if `country_code` is given but has no holiday calendar.
    """
    if country_code:
        if country_code.upper() not in _load_country_codes():
            raise WattsiftError(
                f"The country {country_code!r} is not a two-letter ISO code that has holidays, such as KR or US."
            )
        return country_code.upper()
    prefix = re.match(r"[A-Z]{2}(?![^\W_])", region)
    return prefix[0] if prefix and prefix[0] in _load_country_codes() else None


@cache
def _load_holiday_dates(country: str, year: int) -> NDArray[np.datetime64]:
    import holidays

    return np.array(list(holidays.country_holidays(country, years=year)), "M8[D]")


@cache
def count_days_by_month(country: str | None, start: int, stop: int) -> MonthlyDayCounts:
    """Count the days of each month in `range(start, stop)`. Without a `country`, no day is a holiday.

    The result is cached, so callers must not modify its arrays.
    """
    start_date, stop_date = (np.array([start, stop]) - _EPOCH_MONTH).astype("M8[M]").astype("M8[D]")
    # One extra day at each end gives every date in the range two neighbours.
    padded_dates = np.arange(start_date - 1, stop_date + 1)
    if country:
        years = range(start // 12, (stop - 1) // 12 + 1)
        holiday_dates = np.concatenate([_load_holiday_dates(country, year) for year in years])
        padded_is_holiday = np.isin(padded_dates, holiday_dates)
    else:
        padded_is_holiday = np.zeros(len(padded_dates), bool)

    dates = padded_dates[1:-1]
    is_holiday = padded_is_holiday[1:-1]
    has_adjacent_holiday = padded_is_holiday[:-2] | padded_is_holiday[2:]
    weekdays = (dates.astype(np.int64) + _EPOCH_WEEKDAY) % 7
    month_offsets = dates.astype("M8[M]").astype(np.int64) + _EPOCH_MONTH - start

    def count_days(mask: NDArray[np.bool_]) -> FloatArray:
        return np.bincount(month_offsets, mask).astype(np.float64)

    return MonthlyDayCounts(
        days=count_days(np.ones(len(dates), bool)),
        saturdays=count_days(weekdays == _SATURDAY),
        sundays=count_days(weekdays == _SUNDAY),
        holidays=count_days(is_holiday),
        weekday_holidays=count_days(is_holiday & (weekdays < _SATURDAY)),
        long_holidays=count_days(is_holiday & has_adjacent_holiday),
    )
