"""Integrate power readings and settled steps into quarter-hours and days, split by end use.

A quarter-hour closes once the meter's event time is BACKWARD_WINDOW_S past its end, which is the same for every model.
Each meter adds a delay of up to a quarter-hour, derived from the time of its first reading, so that the meters of a
fleet do not all publish at the same moment.
"""

import math
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ...models.jit import jit_no_alloc, to_int64
from ...models.power.bundle import BACKWARD_WINDOW_S
from ...schemas.times import QUARTER_HOUR_MS
from ..core.local_time import get_local_day
from ..core.readings import END_OF_STREAM_MS, ReleasedReadings, SettledSteps
from .daily_aggregates import (
    DailyAggregates,
    ReadingContext,
    add_to_daily_totals,
    append_output_row,
    compute_mean_price,
    get_or_create_day,
    is_day_due,
    publish_day,
    update_always_on_w,
)
from .output_buffer import (
    COVERED_MS_COLUMN,
    EXPORT_COLUMN,
    FIRST_END_USE_COLUMN,
    IMPORT_COLUMN,
    INTERVAL,
    MAX_ROWS_PER_READING,
)

INTEGRATION_STATE_DTYPE = np.dtype(
    [
        ("open_start_ms", "<i8"),  # the start of the oldest open quarter-hour
        ("integrated_until_ms", "<i8"),  # the readings before this time have been counted
        ("settled_until_ms", "<i8"),  # the settled steps before this time have been counted
        ("last_time_ms", "<i8"),  # the newest reading, which is kept after the meter's power state expires
        ("last_power_w", "<f4"),
        ("close_delay_ms", "<i4"),
    ]
)
IntegrationStateArray = Annotated[Any, INTEGRATION_STATE_DTYPE]

# The columns of an open quarter-hour.
_QUARTER_COVERED_MS = 0
_QUARTER_IMPORT_WH = 1
_QUARTER_EXPORT_WH = 2
_QUARTER_MIN_STEP_W = 3
QUARTER_APPLIANCES_WH = 4  # the first of one column per appliance

# The rows of the `spans` argument of `integrate_power`.
_SPAN_START_MS = 0
_SPAN_LENGTH_MS = 1
_SPAN_POWER_W = 2

POWER_RETENTION_DAYS = 2

_BACKWARD_WINDOW_MS = BACKWARD_WINDOW_S * 1000


def count_open_quarters(max_gap_s: float) -> int:
    """Return the maximum number of open quarter-hours per meter for the setting `max_gap_s`."""
    return _BACKWARD_WINDOW_MS // QUARTER_HOUR_MS + 2 + math.ceil(max_gap_s * 1000 / QUARTER_HOUR_MS)


class PowerIntegrationState(NamedTuple):
    states: IntegrationStateArray
    """Shape (homes,)."""
    open_quarters: NDArray[np.float32]
    """Shape (homes, open quarter-hours, columns), with the oldest quarter-hour first."""
    step_ms: int
    max_gap_ms: int
    is_final: bool
    """Whether a reading at END_OF_STREAM_MS also closes the incomplete quarter-hour and day."""


@njit(cache=True, nogil=True, error_model="numpy")
def integrate_power(
    start_index: int,
    released_readings: ReleasedReadings,
    settled_steps: SettledSteps,
    home_indices: NDArray[np.int32],
    zone_indices: NDArray[np.int64],
    integration_state: PowerIntegrationState,
    aggregates: DailyAggregates,
    spans: NDArray[np.float64],
) -> int:
    """Integrate `released_readings` from `start_index` on, and `settled_steps`. `collect_kernel_rows` runs this kernel.

    `home_indices` and `zone_indices` are indexed by a released reading's `trigger_index`. `spans` is a zeroed array of
    shape (3, released readings), which receives the start, length and power of the time span that each reading newly
    covers. Return the first index that was not processed.
    """
    states = integration_state.states
    quarters = integration_state.open_quarters
    quarter_count = quarters.shape[1]
    max_gap_ms = integration_state.max_gap_ms
    step_trigger_index = settled_steps.trigger_index
    step_start_ms = settled_steps.start_ms
    step_aggregate_w = settled_steps.aggregate_w
    step_appliance_w = settled_steps.power_w
    output_row_count = aggregates.output_buffer.row_count
    max_output_row_count = len(aggregates.output_buffer.rows) - MAX_ROWS_PER_READING

    step_index = 0
    while step_index < len(step_trigger_index) and step_trigger_index[step_index] < start_index:
        step_index += 1
    for reading_index in range(start_index, len(released_readings)):
        if output_row_count[0] > max_output_row_count:
            return reading_index
        reading = released_readings[reading_index]
        trigger_index = to_int64(reading.trigger_index)
        row_index = to_int64(home_indices[trigger_index])
        state = states[row_index]
        if not state.close_delay_ms:
            state.close_delay_ms = _BACKWARD_WINDOW_MS + reading.time_ms % QUARTER_HOUR_MS

        # 1. Integrate the previous reading's power up to this reading, unless there is a gap between them.
        from_ms = max(state.last_time_ms, state.integrated_until_ms)
        spans[_SPAN_START_MS, reading_index] = from_ms
        spans[_SPAN_POWER_W, reading_index] = state.last_power_w
        while from_ms < reading.time_ms <= state.last_time_ms + max_gap_ms:
            # The time is beyond the open quarter-hours only at a meter's first reading, or its first after a rebuild.
            if from_ms >= state.open_start_ms + quarter_count * QUARTER_HOUR_MS:
                context = ReadingContext(row_index, to_int64(zone_indices[trigger_index]), trigger_index)
                _close_quarters(context, from_ms - state.close_delay_ms, integration_state, aggregates)
            quarter_index = (from_ms - state.open_start_ms) // QUARTER_HOUR_MS
            to_ms = min(state.open_start_ms + (quarter_index + 1) * QUARTER_HOUR_MS, reading.time_ms)
            length_ms = to_ms - from_ms
            column_index = _QUARTER_IMPORT_WH if state.last_power_w >= 0 else _QUARTER_EXPORT_WH
            quarters[row_index, quarter_index, _QUARTER_COVERED_MS] += length_ms
            quarters[row_index, quarter_index, column_index] += abs(np.float64(state.last_power_w)) * length_ms / 3.6e6
            spans[_SPAN_LENGTH_MS, reading_index] += length_ms
            state.integrated_until_ms = to_ms
            from_ms = to_ms
        if state.last_time_ms < reading.time_ms < END_OF_STREAM_MS:
            state.last_time_ms = reading.time_ms
            state.last_power_w = reading.watts

        # 2. Add the appliance energy of the steps that this reading settled.
        while step_index < len(step_trigger_index) and step_trigger_index[step_index] == reading_index:
            quarter_index = (step_start_ms[step_index] - state.open_start_ms) // QUARTER_HOUR_MS
            if step_start_ms[step_index] >= state.settled_until_ms and 0 <= quarter_index < quarter_count:
                state.settled_until_ms = step_start_ms[step_index] + integration_state.step_ms
                aggregate_w = step_aggregate_w[step_index]
                if aggregate_w > 0 and not 0 < quarters[row_index, quarter_index, _QUARTER_MIN_STEP_W] < aggregate_w:
                    quarters[row_index, quarter_index, _QUARTER_MIN_STEP_W] = aggregate_w
                for appliance_index in range(step_appliance_w.shape[1]):
                    energy_wh = step_appliance_w[step_index, appliance_index] * integration_state.step_ms / 3.6e6
                    quarters[row_index, quarter_index, QUARTER_APPLIANCES_WH + appliance_index] += energy_wh
            step_index += 1

        # 3. Close the quarter-hours that can no longer change.
        if reading.time_ms != END_OF_STREAM_MS or integration_state.is_final:
            watermark_ms = reading.time_ms - state.close_delay_ms
        else:
            watermark_ms = state.integrated_until_ms
        if watermark_ms >= state.open_start_ms + QUARTER_HOUR_MS:
            context = ReadingContext(row_index, to_int64(zone_indices[trigger_index]), trigger_index)
            _close_quarters(context, watermark_ms, integration_state, aggregates)
    return len(released_readings)


@jit_no_alloc
def _close_quarters(
    context: ReadingContext, watermark_ms: int, integration_state: PowerIntegrationState, aggregates: DailyAggregates
) -> None:
    """Publish the quarter-hours and days that end by `watermark_ms`, and shift the remaining quarter-hours down."""
    row_index = context.row
    state = integration_state.states[row_index]
    quarters = integration_state.open_quarters
    quarter_count = quarters.shape[1]
    closed_count = (watermark_ms - state.open_start_ms) // QUARTER_HOUR_MS
    for quarter_index in range(quarter_count):
        if quarter_index < closed_count and quarters[row_index, quarter_index, _QUARTER_COVERED_MS]:
            _publish_quarter(
                context, state.open_start_ms + quarter_index * QUARTER_HOUR_MS, quarters, quarter_index, aggregates
            )
        source_index = quarter_index + closed_count
        for column_index in range(quarters.shape[2]):
            quarters[row_index, quarter_index, column_index] = (
                quarters[row_index, source_index, column_index] if source_index < quarter_count else 0
            )
    state.open_start_ms += closed_count * QUARTER_HOUR_MS
    state.integrated_until_ms = max(state.integrated_until_ms, state.open_start_ms)

    # The watermark of a final flush is END_OF_STREAM_MS minus the close delay, which is outside the calendar.
    is_final_flush = watermark_ms >= END_OF_STREAM_MS // 2
    if is_final_flush:
        current_day = END_OF_STREAM_MS
    else:
        current_day = get_local_day(aggregates.calendar, context.zone, state.open_start_ms)
    for day_index in range(aggregates.days.shape[1]):
        if is_day_due(aggregates, context, day_index, current_day):
            publish_day(aggregates, context, day_index, np.nan)


@jit_no_alloc
def _publish_quarter(
    context: ReadingContext,
    start_ms: int,
    quarters: NDArray[np.float32],
    quarter_index: int,
    aggregates: DailyAggregates,
) -> None:
    """Append the INTERVAL row of the open quarter-hour at `quarter_index`, and add the row to the daily totals."""
    row_index = context.row
    end_ms = start_ms + QUARTER_HOUR_MS
    covered_ms = quarters[row_index, quarter_index, _QUARTER_COVERED_MS]
    import_mwh = np.rint(quarters[row_index, quarter_index, _QUARTER_IMPORT_WH] * 1000.0)
    export_mwh = np.rint(quarters[row_index, quarter_index, _QUARTER_EXPORT_WH] * 1000.0)
    day_index = get_or_create_day(aggregates, context, get_local_day(aggregates.calendar, context.zone, start_ms))
    min_w = 0.0 if export_mwh else np.float64(quarters[row_index, quarter_index, _QUARTER_MIN_STEP_W])
    always_on_w = update_always_on_w(aggregates, context, day_index, start_ms, min_w) if day_index >= 0 else 0.0

    rows = aggregates.output_buffer.rows
    output_index = append_output_row(aggregates.output_buffer, context, INTERVAL, start_ms, start_ms, end_ms, 0)
    rows[output_index, COVERED_MS_COLUMN] = covered_ms
    rows[output_index, EXPORT_COLUMN] = export_mwh
    rows[output_index, IMPORT_COLUMN] = import_mwh

    # The first end use is always-on. It is assigned after the appliances, and their sum is capped at the import.
    remaining_mwh = import_mwh
    for appliance_index in range(quarters.shape[2] - QUARTER_APPLIANCES_WH):
        appliance_mwh = min(
            np.rint(quarters[row_index, quarter_index, QUARTER_APPLIANCES_WH + appliance_index] * 1000.0), remaining_mwh
        )
        rows[output_index, FIRST_END_USE_COLUMN + 1 + appliance_index] = appliance_mwh
        remaining_mwh -= appliance_mwh
    rows[output_index, FIRST_END_USE_COLUMN] = min(np.rint(always_on_w * covered_ms / 3600), remaining_mwh)

    price = compute_mean_price(aggregates, context.zone, start_ms, end_ms)
    add_to_daily_totals(aggregates, context, output_index, price, 1)
