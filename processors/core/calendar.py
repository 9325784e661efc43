"""Regions' time zones, and their local days, months and times of day."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, Field

from ...schemas.regions import COOLING_BASE_C, HEATING_BASE_C
from ...schemas.times import DAY_MS, QUARTER_HOUR_MS

FIRST_DAY = np.datetime64("1999-12-01")
"""Days are numbered from this Wednesday."""
FIRST_DAY_MS = int(FIRST_DAY.astype("M8[ms]").astype(np.int64))
MINUTES_PER_DAY = 1440
_OFFSET_SAMPLE_DAYS = 6
"""A UTC offset never changes twice within this many days."""
_CALENDAR_DAY_COUNT = 101 * 366
_TIME_OF_DAY_PATTERN = r"\s*([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)\s*"


def parse_time_range(time_range: str) -> NDArray[np.bool_]:
    """Return a mask of the minutes of the day that lie in `time_range`, which may cross midnight.

    >>> int(parse_time_range("23:00-07:30").sum())
    510
    """
    match = re.fullmatch(f"{_TIME_OF_DAY_PATTERN}[-\u2013]{_TIME_OF_DAY_PATTERN}", time_range)
    if not match:
        raise ValueError("not a range of hours such as 23:00-07:00")
    start_minute = 60 * int(match[1]) + int(match[2])
    end_minute = 60 * int(match[3]) + int(match[4])
    minute_count = (end_minute - start_minute) % MINUTES_PER_DAY or MINUTES_PER_DAY
    return (np.arange(MINUTES_PER_DAY) - start_minute) % MINUTES_PER_DAY < minute_count


def _validate_time_range(time_range: str) -> str:
    parse_time_range(time_range)
    return time_range


def _validate_timezone_name(timezone_name: str) -> str:
    try:
        return ZoneInfo(timezone_name).key
    except (ValueError, KeyError, OSError) as error:
        raise ValueError("not a zone name such as Europe/London") from error


_TimezoneName = Annotated[str, AfterValidator(_validate_timezone_name)]
TimeRange = Annotated[str, AfterValidator(_validate_time_range)]


class RegionSettings(BaseModel):
    timezone: _TimezoneName = Field(default="UTC", description="The time zone of the regions' days and months.")
    region_timezones: dict[str, _TimezoneName] = Field(
        default={}, description="The time zones of the regions that don't use `timezone`."
    )
    cooling_base_c: float = Field(
        default=COOLING_BASE_C, ge=0, le=40, description="The base temperature of cooling degree days."
    )
    heating_base_c: float = Field(
        default=HEATING_BASE_C, ge=0, le=40, description="The base temperature of heating degree days."
    )

    @property
    def timezone_names(self) -> tuple[str, ...]:
        return tuple(sorted({self.timezone, *self.region_timezones.values()}))

    def get_timezone(self, region: str) -> str:
        return self.region_timezones.get(region, self.timezone)

    def get_timezone_indices(self, regions: Sequence[str]) -> NDArray[np.int64]:
        """Return the index in `timezone_names` of the time zone of each of `regions`."""
        index_by_name = {name: index for index, name in enumerate(self.timezone_names)}
        return np.array([index_by_name[self.get_timezone(region)] for region in regions], np.int64)


class LocalCalendar(NamedTuple):
    """The local days of some time zones, as arrays for compiled code. Days are numbered from FIRST_DAY."""

    midnight_ms: NDArray[np.int64]
    """Shape (zones, days): the start of each local day, in epoch milliseconds."""
    offset_change_ms: NDArray[np.int64]
    """Shape (zones, days): the time of the UTC offset change on a day that is not 24 hours long; otherwise 0."""
    month: NDArray[np.int64]
    """(days,): each day's month, counted from January 1970."""


@cache
def build_calendar(timezone_names: tuple[str, ...]) -> LocalCalendar:
    timezones = [ZoneInfo(name) for name in timezone_names]
    days = FIRST_DAY + np.arange(_CALENDAR_DAY_COUNT)
    midnight_ms = np.stack([_compute_midnights_ms(timezone, days) for timezone in timezones])
    offset_change_ms = np.zeros_like(midnight_ms)
    for zone_index, day_index in np.argwhere(np.diff(midnight_ms) != DAY_MS).tolist():
        start_ms, end_ms = midnight_ms[zone_index, day_index : day_index + 2].tolist()
        offset_change_ms[zone_index, day_index] = _find_offset_change_ms(timezones[zone_index], start_ms, end_ms)
    return LocalCalendar(midnight_ms, offset_change_ms, days.astype("M8[M]").astype(np.int64))


def _find_offset_change_ms(timezone: ZoneInfo, start_ms: int, end_ms: int) -> int:
    """Return the first quarter-hour boundary after midnight `start_ms` at which `timezone` has a new UTC offset.

    The result is in epoch milliseconds. It is `end_ms`, the next midnight, if no earlier boundary has a new offset.
    """

    def has_new_offset(time_ms: int) -> bool:
        local_time = datetime.fromtimestamp(time_ms / 1000, timezone)
        return (local_time.hour * 60 + local_time.minute) * 60_000 != time_ms - start_ms

    return start_ms + QUARTER_HOUR_MS * bisect_left(range(start_ms, end_ms, QUARTER_HOUR_MS), True, key=has_new_offset)


def _compute_midnights_ms(timezone: ZoneInfo, days: NDArray[np.datetime64]) -> NDArray[np.int64]:
    """Return the epoch milliseconds of the midnight in `timezone` that starts each of `days`.

    The UTC offset is sampled every _OFFSET_SAMPLE_DAYS, and looked up per day only between samples that differ.
    """

    def get_offsets_ms(selected_days: NDArray[np.datetime64]) -> list[float]:
        midnights = selected_days.astype("M8[s]").tolist()
        return [(timezone.utcoffset(midnight) or timedelta()).total_seconds() * 1000 for midnight in midnights]

    sampled_offsets_ms = np.array(get_offsets_ms(days[::_OFFSET_SAMPLE_DAYS]), np.int64)
    offset_ms = sampled_offsets_ms.repeat(_OFFSET_SAMPLE_DAYS)[: len(days)]
    is_near_change = np.diff(sampled_offsets_ms, append=-1).astype(bool).repeat(_OFFSET_SAMPLE_DAYS)[: len(days)]
    offset_ms[is_near_change] = get_offsets_ms(days[is_near_change])
    return days.astype("M8[ms]").astype(np.int64) - offset_ms


def get_month_start_ms(month: int, timezone_name: str) -> int:
    """Return the start of `month`, counted from January of year 0, in `timezone_name` as epoch milliseconds."""
    return int(datetime(month // 12, month % 12 + 1, 1, tzinfo=ZoneInfo(timezone_name)).timestamp()) * 1000
