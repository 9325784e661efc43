"""Attribute an interval meter's energy to end uses, and publish each revision of its intervals and days."""

import numpy as np
from numpy.typing import NDArray

from ...models.heat_pump.model import predict_probability
from ...models.interval.summary import add_day_to_summary
from ...models.jit import jit_no_alloc, to_int64
from ..core.local_time import get_local_day
from . import output_buffer
from .daily_aggregates import (
    ReadingContext,
    add_to_daily_totals,
    append_output_row,
    compute_mean_price,
    find_day_index,
    get_min_power_w,
    get_or_create_day,
    is_day_due,
    is_newly_complete,
    publish_day,
    update_always_on_w,
)
from .interval_store import (
    BASE_LOAD,
    INTERVAL_RETENTION_DAYS,
    SLOT_COUNT,
    VARIABLE_LOAD,
    IntervalStore,
    SlotRecord,
    get_slot,
    get_slot_start_ms,
)
from .output_buffer import (
    COVERED_MS_COLUMN,
    ENTRY,
    EXPORT_COLUMN,
    FIRST_END_USE_COLUMN,
    FIXED_POINT_SCALE,
    IMPORT_COLUMN,
    MAX_REVISION,
)
from .weather import compute_hvac_shares, get_degree_days, update_weather_fit

MIN_SUSTAINED_W = 2750
MIN_SUSTAINED_S = 7200
"""With MIN_SUSTAINED_W, this matches a 13 A vehicle charger that runs for two hours."""
MAX_ATTRIBUTION_INTERVAL_S = 3600
"""Longer intervals have no always-on or sustained load."""

# The output columns of INTERVAL_END_USES. The cooling column follows the heating column.
_ALWAYS_ON_COLUMN = FIRST_END_USE_COLUMN
_SUSTAINED_COLUMN = FIRST_END_USE_COLUMN + 1
_HEATING_COLUMN = FIRST_END_USE_COLUMN + 2

_SUSTAINED_LEVEL_STEP_W = 250
"""The quantization step of a sustained load. It is coarse so that a steady load is not revised by every reading."""
_MAX_SUSTAINED_LEVEL = 65_535
_MAX_NEIGHBOUR_GAP_S = 60
_MAX_WEATHER_AGE_DAYS = 3
_MIN_SUMMARY_COVERAGE_S = 20 * 3600
_SUMMARY_STEP_MULTIPLE_S = 300


@jit_no_alloc
def is_revisable(store: IntervalStore, context: ReadingContext, start_ms: int) -> bool:
    """Return whether the interval at `start_ms` is not frozen and its day is still within retention."""
    if start_ms < store.buffer_header[context.row].frozen_until_ms:
        return False
    local_day = get_local_day(store.daily_aggregates.calendar, context.zone, start_ms)
    return find_day_index(store.daily_aggregates.days, context.row, local_day) >= 0


@jit_no_alloc
def update_and_publish_slot(
    store: IntervalStore, context: ReadingContext, slot_index: int, length_s: int, import_kwh: float, export_kwh: float
) -> None:
    update_slot(store, context, slot_index, length_s, import_kwh, export_kwh)
    publish_slots(store, context, slot_index, slot_index)


@jit_no_alloc
def update_slot(
    store: IntervalStore, context: ReadingContext, slot_index: int, length_s: int, import_kwh: float, export_kwh: float
) -> None:
    """Retract slot `slot_index` from the daily totals and set its values. The caller must then publish the slot."""
    slot = get_slot(store, context.row, slot_index)
    if slot.length_s:
        _attribute_energy(store, context, slot, -1)
    slot.length_s = length_s
    slot.import_kwh = import_kwh
    slot.export_kwh = export_kwh


@jit_no_alloc
def publish_slots(store: IntervalStore, context: ReadingContext, first_index: int, last_index: int) -> None:
    """Publish the updated slots from `first_index` to `last_index`, then the neighbours whose sustained load changed.

    Each neighbour is revised at most once, which keeps the output within MAX_ROWS_PER_READING.
    """
    row_index = context.row
    aggregates = store.daily_aggregates
    neighbour_count = 0
    for slot_index in range(first_index, last_index + 1):
        slot = get_slot(store, row_index, slot_index)
        length_s = to_int64(slot.length_s)
        if not length_s:
            return
        was_sustained = slot.sustained_level > 0
        start_ms = get_slot_start_ms(store, row_index, slot)
        slot.always_on_w = 0
        slot.price = compute_mean_price(aggregates, context.zone, start_ms, start_ms + length_s * 1000)
        day_index = get_or_create_day(aggregates, context, get_local_day(aggregates.calendar, context.zone, start_ms))
        if day_index >= 0:
            _initialize_hvac_shares(store, context, day_index)
            if length_s <= MAX_ATTRIBUTION_INTERVAL_S:
                min_w = 0.0 if slot.export_kwh else _compute_mean_power_w(slot)
                slot.always_on_w = update_always_on_w(aggregates, context, day_index, start_ms, min_w)
        slot.sustained_level = _compute_sustained_level(store, row_index, slot_index)
        _attribute_energy(store, context, slot, 1)
        if was_sustained or slot.sustained_level:
            neighbour_count = max(neighbour_count, MIN_SUSTAINED_S // length_s + 1)

    start_index = max(first_index - neighbour_count, 0)
    stop_index = min(last_index + neighbour_count + 1, store.buffer_header[row_index].slot_count)
    for slot_index in range(start_index, stop_index):
        slot = get_slot(store, row_index, slot_index)
        sustained_level = _compute_sustained_level(store, row_index, slot_index)
        if sustained_level != slot.sustained_level and is_revisable(
            store, context, get_slot_start_ms(store, row_index, slot)
        ):
            _attribute_energy(store, context, slot, -1)
            slot.sustained_level = sustained_level
            _attribute_energy(store, context, slot, 1)


@jit_no_alloc
def _compute_mean_power_w(slot: SlotRecord) -> float:
    return slot.import_kwh * 3.6e6 / slot.length_s


@jit_no_alloc
def _get_neighbour_power_w(store: IntervalStore, row_index: int, slot_index: int, neighbour_index: int) -> float:
    """Return the mean power at `neighbour_index`, or 0 for a slot missing, too long or not adjacent to `slot_index`."""
    if not 0 <= neighbour_index < store.buffer_header[row_index].slot_count:
        return 0.0
    earlier_slot = get_slot(store, row_index, min(slot_index, neighbour_index))
    later_slot = get_slot(store, row_index, max(slot_index, neighbour_index))
    spacing_s = (
        get_slot_start_ms(store, row_index, later_slot) - get_slot_start_ms(store, row_index, earlier_slot)
    ) // 1000
    gap_s = spacing_s - to_int64(earlier_slot.length_s)
    neighbour_slot = get_slot(store, row_index, neighbour_index)
    if gap_s <= _MAX_NEIGHBOUR_GAP_S and 0 < neighbour_slot.length_s <= MAX_ATTRIBUTION_INTERVAL_S:
        return _compute_mean_power_w(neighbour_slot)
    return 0.0


@jit_no_alloc
def _compute_sustained_level(store: IntervalStore, row_index: int, slot_index: int) -> int:
    """Return the maximum power above always-on that lasts for a window of MIN_SUSTAINED_S containing `slot_index`.

    The result is in units of _SUSTAINED_LEVEL_STEP_W, or 0 if that power is below MIN_SUSTAINED_W.
    """
    slot = get_slot(store, row_index, slot_index)
    if not 0 < slot.length_s <= MAX_ATTRIBUTION_INTERVAL_S:
        return 0
    window_min_w = _compute_mean_power_w(slot)
    window_s = to_int64(slot.length_s)
    first_index = slot_index
    last_index = slot_index
    # Extending the window towards the neighbour with more power maximizes the window's minimum.
    while window_s < MIN_SUSTAINED_S and window_min_w - slot.always_on_w >= MIN_SUSTAINED_W:
        previous_w = _get_neighbour_power_w(store, row_index, first_index, first_index - 1)
        next_w = _get_neighbour_power_w(store, row_index, last_index, last_index + 1)
        if previous_w > next_w:
            first_index -= 1
            added_index = first_index
        else:
            last_index += 1
            added_index = last_index
        window_min_w = min(window_min_w, max(previous_w, next_w))
        window_s += to_int64(get_slot(store, row_index, added_index).length_s)
    sustained_w = window_min_w - slot.always_on_w
    if sustained_w >= MIN_SUSTAINED_W:
        return min(int(sustained_w / _SUSTAINED_LEVEL_STEP_W), _MAX_SUSTAINED_LEVEL)
    return 0


@jit_no_alloc
def _attribute_energy(store: IntervalStore, context: ReadingContext, slot: SlotRecord, multiplier: int) -> None:
    """Split the import of `slot` by end use, and apply it to the daily totals.

    A `multiplier` of 1 adds the slot and publishes its next revision. A `multiplier` of -1 retracts it.
    """
    aggregates = store.daily_aggregates
    buffer = aggregates.output_buffer
    rows = buffer.rows
    timestamp_ms = to_int64(slot.timestamp_s) * 1000
    start_ms = get_slot_start_ms(store, context.row, slot)
    length_ms = to_int64(slot.length_s) * 1000
    end_ms = start_ms + length_ms
    revision = to_int64(slot.revision_count)
    output_index = append_output_row(buffer, context, output_buffer.INTERVAL, timestamp_ms, start_ms, end_ms, revision)

    import_mwh = np.rint(slot.import_kwh * FIXED_POINT_SCALE)
    always_on_mwh = min(np.rint(slot.always_on_w * length_ms / 3600), import_mwh)
    sustained_w = slot.sustained_level * _SUSTAINED_LEVEL_STEP_W
    sustained_mwh = min(np.rint(sustained_w * length_ms / 3600), import_mwh - always_on_mwh)
    rows[output_index, COVERED_MS_COLUMN] = length_ms
    rows[output_index, IMPORT_COLUMN] = import_mwh
    rows[output_index, EXPORT_COLUMN] = np.rint(slot.export_kwh * FIXED_POINT_SCALE)
    rows[output_index, _ALWAYS_ON_COLUMN] = always_on_mwh
    rows[output_index, _SUSTAINED_COLUMN] = sustained_mwh

    local_day = get_local_day(aggregates.calendar, context.zone, start_ms)
    day_index = max(find_day_index(aggregates.days, context.row, local_day), 0)
    hvac_state = store.hvac_shares[context.row, day_index]
    if hvac_state.local_day == local_day:
        variable_mwh = import_mwh - always_on_mwh - sustained_mwh
        for mode_index in range(2):  # heating, then cooling
            from_base_mwh = np.floor(always_on_mwh * hvac_state.shares[BASE_LOAD, mode_index])
            from_variable_mwh = np.floor(variable_mwh * hvac_state.shares[VARIABLE_LOAD, mode_index])
            rows[output_index, _HEATING_COLUMN + mode_index] = from_base_mwh + from_variable_mwh
            rows[output_index, _ALWAYS_ON_COLUMN] -= from_base_mwh

    add_to_daily_totals(aggregates, context, output_index, np.float64(slot.price), multiplier)
    if multiplier > 0:
        slot.revision_count = min(revision + 1, MAX_REVISION)
    else:
        rows[output_index, output_buffer.KIND] = output_buffer.DISCARDED


@jit_no_alloc
def _initialize_hvac_shares(store: IntervalStore, context: ReadingContext, day_index: int) -> None:
    """Update the weather fits and set the heating and cooling shares of day `day_index`, unless they are already set.

    The shares remain constant afterwards, so that retracting an interval subtracts exactly what it added.
    """
    row_index = context.row
    aggregates = store.daily_aggregates
    current_day = aggregates.days[row_index, day_index].local_day
    hvac_state = store.hvac_shares[row_index, day_index]
    if hvac_state.local_day == current_day:
        return
    hvac_state.local_day = current_day
    hvac_state.is_fitted = 0

    # Fit the complete days whose weather has arrived. A degree-day value is NaN until then.
    for other_index in range(INTERVAL_RETENTION_DAYS):
        day_state = aggregates.days[row_index, other_index]
        other_hvac_state = store.hvac_shares[row_index, other_index]
        hdd, cdd = get_degree_days(store.weather_lookup, context.reading_index, to_int64(day_state.local_day))
        if (
            day_state.is_complete
            and other_hvac_state.local_day == day_state.local_day
            and not other_hvac_state.is_fitted
            and hdd >= 0
        ):
            import_mwh = aggregates.totals[row_index, other_index, output_buffer.IMPORT]
            sustained_mwh = aggregates.totals[row_index, other_index, _SUSTAINED_COLUMN - ENTRY]
            covered_ms = aggregates.totals[row_index, other_index, output_buffer.COVERED_MS]
            base_load_w = get_min_power_w(aggregates, context, other_index)
            variable_load_w = (import_mwh - sustained_mwh) * 3600 / covered_ms - base_load_w
            update_weather_fit(store.weather_fits[row_index, BASE_LOAD], hdd, cdd, base_load_w)
            update_weather_fit(store.weather_fits[row_index, VARIABLE_LOAD], hdd, cdd, variable_load_w)
            other_hvac_state.is_fitted = 1

    latest_hdd = 0.0
    latest_cdd = 0.0
    for local_day in range(current_day - _MAX_WEATHER_AGE_DAYS, current_day + 1):
        hdd, cdd = get_degree_days(store.weather_lookup, context.reading_index, local_day)
        if hdd >= 0:
            latest_hdd = hdd
            latest_cdd = cdd
    for component_index in (BASE_LOAD, VARIABLE_LOAD):
        heating_share, cooling_share = compute_hvac_shares(
            store.weather_fits[row_index, component_index], latest_hdd, latest_cdd
        )
        hvac_state.shares[component_index, 0] = heating_share
        hvac_state.shares[component_index, 1] = cooling_share


@jit_no_alloc
def publish_days(
    store: IntervalStore, context: ReadingContext, current_day: int, scratch_buffer: NDArray[np.float64]
) -> None:
    """Publish the meter's days that are due at `current_day`, oldest first. `scratch_buffer` has size SLOT_COUNT."""
    row_index = context.row
    aggregates = store.daily_aggregates
    days = aggregates.days
    while True:
        oldest_index = -1
        for day_index in range(INTERVAL_RETENTION_DAYS):
            # Testing `is_changed` here avoids a call for most days.
            if not days[row_index, day_index].is_changed or not is_day_due(aggregates, context, day_index, current_day):
                continue
            if oldest_index < 0 or days[row_index, day_index].local_day < days[row_index, oldest_index].local_day:
                oldest_index = day_index
        if oldest_index < 0:
            return

        local_day = to_int64(days[row_index, oldest_index].local_day)
        if is_newly_complete(aggregates, context, oldest_index):
            _update_heat_pump_probability(store, context, local_day, scratch_buffer)
        publish_day(aggregates, context, oldest_index, store.buffer_header[row_index].heat_pump_probability)

        # Continuous heating or cooling is excluded from the daily minimum, so that it raises no `always_on_jump` alert.
        hvac_state = store.hvac_shares[row_index, oldest_index]
        if hvac_state.local_day == local_day:
            buffer = aggregates.output_buffer
            non_hvac_share = 1 - hvac_state.shares[BASE_LOAD, 0] - hvac_state.shares[BASE_LOAD, 1]
            buffer.rows[buffer.row_count[0] - 1, output_buffer.DAILY_MIN_W] *= non_hvac_share


@jit_no_alloc
def _update_heat_pump_probability(
    store: IntervalStore, context: ReadingContext, local_day: int, scratch_buffer: NDArray[np.float64]
) -> None:
    """Add the load profile of `local_day` to the meter's summary, and predict the probability from that summary."""
    row_index = context.row
    header = store.buffer_header[row_index]
    day_start_ms = store.daily_aggregates.calendar.midnight_ms[context.zone, local_day]
    day_end_ms = store.daily_aggregates.calendar.midnight_ms[context.zone, local_day + 1]
    interval_count = 0
    covered_s = 0
    for slot_index in range(min(header.slot_count, SLOT_COUNT)):
        slot = get_slot(store, row_index, slot_index)
        if slot.length_s and day_start_ms <= get_slot_start_ms(store, row_index, slot) < day_end_ms:
            scratch_buffer[interval_count] = _compute_mean_power_w(slot)
            interval_count += 1
            covered_s += to_int64(slot.length_s)
    if covered_s >= _MIN_SUMMARY_COVERAGE_S:
        step_s = round(covered_s / interval_count / _SUMMARY_STEP_MULTIPLE_S) * _SUMMARY_STEP_MULTIPLE_S
        add_day_to_summary(store.heat_pump_summary[row_index], scratch_buffer[:interval_count], step_s)
        probability = predict_probability(store.heat_pump_summary[row_index], store.heat_pump_weights)
        header.heat_pump_probability = np.rint(probability * 1e3) / 1e3
