"""Local days and times of day, for compiled code. `zone_index` is the row index in the `LocalCalendar` arrays."""

from ...models.jit import jit_no_alloc
from ...schemas.times import DAY_MS
from .calendar import MINUTES_PER_DAY, LocalCalendar


@jit_no_alloc
def get_local_day(calendar: LocalCalendar, zone_index: int, time_ms: int) -> int:
    """Return the number of the local day that contains `time_ms`, counted from FIRST_DAY."""
    midnight_ms = calendar.midnight_ms
    local_day = (time_ms - midnight_ms[zone_index, 0]) // DAY_MS
    while midnight_ms[zone_index, local_day] > time_ms:
        local_day -= 1
    while midnight_ms[zone_index, local_day + 1] <= time_ms:
        local_day += 1
    return local_day


@jit_no_alloc
def get_minute_of_day(calendar: LocalCalendar, zone_index: int, time_ms: int) -> int:
    """Return the local wall-clock time at `time_ms`, in minutes after 00:00."""
    local_day = get_local_day(calendar, zone_index, time_ms)
    # After a change of the UTC offset, the wall-clock time is counted back from the next midnight.
    is_before_change = time_ms < calendar.offset_change_ms[zone_index, local_day]
    midnight_ms = (
        calendar.midnight_ms[zone_index, local_day]
        if is_before_change
        else calendar.midnight_ms[zone_index, local_day + 1]
    )
    return (time_ms - midnight_ms) // 60_000 % MINUTES_PER_DAY


@jit_no_alloc
def get_weekday(local_day: int) -> int:
    """Return the weekday of `local_day`, with 0 for Monday. FIRST_DAY is a Wednesday."""
    return (local_day + 2) % 7
