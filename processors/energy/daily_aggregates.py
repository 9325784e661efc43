"""Each meter's most recent local days, and the totals of the intervals in them.

`local_day` is a day number of the calendar. `day_index` is the position of that day among a meter's stored days.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...models.jit import jit_no_alloc, to_int64
from ...schemas.times import DAY_MS, QUARTER_HOUR_MS
from ..core.calendar import FIRST_DAY_MS, LocalCalendar
from ..core.local_time import get_local_day, get_minute_of_day, get_weekday
from . import output_buffer
from .output_buffer import ENTRY, IMPORT_COLUMN, MAX_REVISION, OutputBuffer

DAY_DTYPE = np.dtype(
    [
        ("local_day", "<i4"),  # 0 if the element is unused
        ("revision_count", "<u2"),
        ("is_changed", "u1"),  # the totals have changed since the day was last published
        ("is_complete", "u1"),  # the day has been published with at least _MIN_COMPLETE_COVERAGE
        ("min_w", "<f4"),  # 0 until energy is imported
        ("night_min_w", "<f4"),
    ]
)
DayArray = Annotated[Any, DAY_DTYPE]

_MIN_COMPLETE_COVERAGE = 0.9
_NIGHT_END_MINUTE = 4 * 60


class DailyAggregates(NamedTuple):
    days: DayArray
    """Shape (meters, retained days). A meter's days are unordered."""
    totals: NDArray[np.float64]
    """Shape (meters, retained days, entry size). The entries may omit the cost columns."""
    calendar: LocalCalendar
    prices: NDArray[np.float64]
    """The result of `Tariff.build_price_table`, or an empty array if there is no tariff."""
    output_buffer: OutputBuffer


class ReadingContext(NamedTuple):
    """The index of the reading being processed, with its meter's row and time zone index."""

    row: int
    """The row index of the reading's meter."""
    zone: int
    """The time zone index of the reading's meter."""
    reading_index: int


@jit_no_alloc
def find_day_index(days: DayArray, row_index: int, local_day: int) -> int:
    """Return the index of `local_day`, or else of the oldest stored day, which it would replace.

    Return -1 if `local_day` is older than every stored day.
    """
    oldest_index = 0
    for day_index in range(days.shape[1]):
        if days[row_index, day_index].local_day == local_day:
            return day_index
        if days[row_index, day_index].local_day < days[row_index, oldest_index].local_day:
            oldest_index = day_index
    return oldest_index if days[row_index, oldest_index].local_day < local_day else -1


@jit_no_alloc
def get_or_create_day(aggregates: DailyAggregates, context: ReadingContext, local_day: int) -> int:
    """Return the index of `local_day`, or -1 if it is older than every stored day.

    A new day evicts the oldest one, whose unpublished changes are published first.
    """
    day_index = find_day_index(aggregates.days, context.row, local_day)
    day_state = aggregates.days[context.row, day_index]
    if day_index >= 0 and day_state.local_day != local_day:
        if day_state.is_changed:
            publish_day(aggregates, context, day_index, np.nan)
        day_state.local_day = local_day
        day_state.revision_count = 0
        day_state.is_complete = 0
        day_state.min_w = 0
        day_state.night_min_w = 0
        for entry_offset in range(aggregates.totals.shape[2]):
            aggregates.totals[context.row, day_index, entry_offset] = 0
    return day_index


@jit_no_alloc
def compute_day_coverage(aggregates: DailyAggregates, context: ReadingContext, day_index: int) -> float:
    """Return the fraction of the day at `day_index` that readings cover."""
    local_day = aggregates.days[context.row, day_index].local_day
    midnight_ms = aggregates.calendar.midnight_ms
    length_ms = midnight_ms[context.zone, local_day + 1] - midnight_ms[context.zone, local_day]
    return aggregates.totals[context.row, day_index, output_buffer.COVERED_MS] / length_ms


@jit_no_alloc
def is_day_due(aggregates: DailyAggregates, context: ReadingContext, day_index: int, current_day: int) -> bool:
    """Return whether day `day_index` has changed, and was published, precedes `current_day` or is fully covered."""
    day_state = aggregates.days[context.row, day_index]
    if not day_state.is_changed:
        return False
    if day_state.revision_count > 0 or day_state.local_day < current_day:
        return True
    return compute_day_coverage(aggregates, context, day_index) >= 1


@jit_no_alloc
def is_newly_complete(aggregates: DailyAggregates, context: ReadingContext, day_index: int) -> bool:
    """Return whether day `day_index` has reached _MIN_COMPLETE_COVERAGE and is not yet published as complete."""
    if aggregates.days[context.row, day_index].is_complete:
        return False
    return compute_day_coverage(aggregates, context, day_index) >= _MIN_COMPLETE_COVERAGE


@jit_no_alloc
def publish_day(
    aggregates: DailyAggregates, context: ReadingContext, day_index: int, heat_pump_probability: float
) -> None:
    """Append a DAY row with the totals of the day at `day_index`. `heat_pump_probability` is NaN if it is unknown."""
    day_state = aggregates.days[context.row, day_index]
    timestamp_ms = FIRST_DAY_MS + day_state.local_day * DAY_MS
    start_ms = aggregates.calendar.midnight_ms[context.zone, day_state.local_day]
    end_ms = aggregates.calendar.midnight_ms[context.zone, day_state.local_day + 1]
    revision = to_int64(day_state.revision_count)
    has_become_complete = is_newly_complete(aggregates, context, day_index)

    buffer = aggregates.output_buffer
    output_index = append_output_row(buffer, context, output_buffer.DAY, timestamp_ms, start_ms, end_ms, revision)
    buffer.rows[output_index, output_buffer.IS_NEW_OBSERVATION] = has_become_complete
    buffer.rows[output_index, output_buffer.DAILY_MIN_W] = get_min_power_w(aggregates, context, day_index)
    buffer.rows[output_index, output_buffer.HEAT_PUMP_PROBABILITY] = heat_pump_probability
    for entry_offset in range(aggregates.totals.shape[2]):
        buffer.rows[output_index, ENTRY + entry_offset] = aggregates.totals[context.row, day_index, entry_offset]

    day_state.revision_count = min(revision + 1, MAX_REVISION)
    day_state.is_changed = 0
    if has_become_complete:
        day_state.is_complete = 1


@jit_no_alloc
def append_output_row(
    buffer: OutputBuffer,
    context: ReadingContext,
    kind: int,
    timestamp_ms: int,
    start_ms: int,
    end_ms: int,
    revision: int,
) -> int:
    """Append a row of `kind` with a zeroed entry to `buffer`, and return the row's index."""
    rows = buffer.rows
    output_index = buffer.row_count[0]
    buffer.row_count[0] += 1
    for column_index in range(rows.shape[1]):
        rows[output_index, column_index] = 0
    rows[output_index, output_buffer.READING_INDEX] = context.reading_index
    rows[output_index, output_buffer.KIND] = kind
    rows[output_index, output_buffer.TIMESTAMP] = timestamp_ms
    rows[output_index, output_buffer.START] = start_ms
    rows[output_index, output_buffer.END] = end_ms
    rows[output_index, output_buffer.REVISION] = revision
    rows[output_index, output_buffer.HEAT_PUMP_PROBABILITY] = np.nan
    rows[output_index, output_buffer.IS_NEW_OBSERVATION] = revision == 0
    return output_index


@jit_no_alloc
def get_min_power_w(aggregates: DailyAggregates, context: ReadingContext, day_index: int) -> float:
    """Return the minimum power of day `day_index`. With export, only the night counts, as generation offsets load."""
    day_state = aggregates.days[context.row, day_index]
    has_export = aggregates.totals[context.row, day_index, output_buffer.EXPORT] != 0
    return np.float64(day_state.night_min_w if has_export else day_state.min_w)


@jit_no_alloc
def _select_min_positive(first_w: float, second_w: float) -> float:
    """Return the minimum of `first_w` and `second_w`, treating 0 as a missing value."""
    return min(first_w, second_w) if first_w > 0 and second_w > 0 else max(first_w, second_w)


@jit_no_alloc
def update_always_on_w(
    aggregates: DailyAggregates, context: ReadingContext, day_index: int, start_ms: int, min_w: float
) -> float:
    """Record `min_w`, the minimum power of the interval at `start_ms`, and return the always-on power.

    The always-on power is the minimum over the day at `day_index` and the previous day.
    """
    day_state = aggregates.days[context.row, day_index]
    day_state.min_w = _select_min_positive(np.float64(day_state.min_w), min_w)
    if get_minute_of_day(aggregates.calendar, context.zone, start_ms) < _NIGHT_END_MINUTE:
        day_state.night_min_w = _select_min_positive(np.float64(day_state.night_min_w), min_w)
    always_on_w = get_min_power_w(aggregates, context, day_index)
    for other_index in range(aggregates.days.shape[1]):
        if aggregates.days[context.row, other_index].local_day == day_state.local_day - 1:
            always_on_w = _select_min_positive(always_on_w, get_min_power_w(aggregates, context, other_index))
    return always_on_w


@jit_no_alloc
def compute_mean_price(aggregates: DailyAggregates, zone_index: int, start_ms: int, end_ms: int) -> float:
    """Return the time-weighted mean price per kWh from `start_ms` to `end_ms`, or 0 if there is no tariff."""
    calendar = aggregates.calendar
    weighted_sum = 0.0
    time_ms = start_ms
    while time_ms < end_ms and len(aggregates.prices):
        until_ms = min((time_ms // QUARTER_HOUR_MS + 1) * QUARTER_HOUR_MS, end_ms)
        local_day = get_local_day(calendar, zone_index, time_ms)
        quarter_of_day = get_minute_of_day(calendar, zone_index, time_ms) // 15
        price = aggregates.prices[calendar.month[local_day] % 12, get_weekday(local_day), quarter_of_day]
        weighted_sum += price * (until_ms - time_ms)
        time_ms = until_ms
    return weighted_sum / (end_ms - start_ms)


@jit_no_alloc
def add_to_daily_totals(
    aggregates: DailyAggregates, context: ReadingContext, output_index: int, price: float, multiplier: int
) -> None:
    """Fill in the costs of the INTERVAL row at `output_index`, and prorate the row over the days that it overlaps.

    `multiplier` is 1 to add the row to the days' totals, or -1 to subtract it. One DELTA row is appended per day.
    """
    buffer = aggregates.output_buffer
    rows = buffer.rows
    start_ms = to_int64(rows[output_index, output_buffer.START])
    end_ms = to_int64(rows[output_index, output_buffer.END])

    cost_column_count = (rows.shape[1] - IMPORT_COLUMN) // 2
    for column_index in range(IMPORT_COLUMN, IMPORT_COLUMN + cost_column_count):
        rows[output_index, column_index + cost_column_count] = np.rint(rows[output_index, column_index] * price)

    calendar = aggregates.calendar
    first_day = get_local_day(calendar, context.zone, start_ms)
    last_day = get_local_day(calendar, context.zone, end_ms - 1)
    for local_day in range(first_day, last_day + 1):
        from_ms = max(calendar.midnight_ms[context.zone, local_day], start_ms)
        to_ms = min(calendar.midnight_ms[context.zone, local_day + 1], end_ms)
        from_fraction = (from_ms - start_ms) / (end_ms - start_ms)
        to_fraction = (to_ms - start_ms) / (end_ms - start_ms)
        day_index = get_or_create_day(aggregates, context, local_day)
        delta_index = append_output_row(buffer, context, output_buffer.DELTA, from_ms, from_ms, to_ms, 0)
        for entry_offset in range(aggregates.totals.shape[2]):
            entry_value = rows[output_index, ENTRY + entry_offset]
            # Rounding the cumulative values makes the days' deltas sum exactly to `entry_value`.
            delta = multiplier * (np.rint(entry_value * to_fraction) - np.rint(entry_value * from_fraction))
            rows[delta_index, ENTRY + entry_offset] = delta
            if day_index >= 0:
                aggregates.totals[context.row, day_index, entry_offset] += delta
        if day_index >= 0:
            aggregates.days[context.row, day_index].is_changed = 1
