"""Convert cumulative register readings to intervals, without counting resets, rollovers or outliers as energy.

An interval runs from the first reading in one quarter-hour to the first reading in a later one.
"""

import numpy as np

from ...models.jit import jit_no_alloc, to_int64
from ...schemas.times import QUARTER_HOUR_MS
from ..core.status_codes import BAD_REGISTER, DUPLICATE, LATE, USED
from .attribution import is_revisable, update_and_publish_slot
from .daily_aggregates import ReadingContext
from .interval_store import (
    EXPORT_REGISTER,
    IMPORT_REGISTER,
    SLOT_COUNT,
    IntervalStore,
    RegisterRecord,
    count_slots_until,
    get_slot,
    insert_slot,
)

_QUARTER_HOUR_S = QUARTER_HOUR_MS // 1000
_PLAUSIBLE_KW = 50
_PLAUSIBLE_PEAK_RATIO = 10
"""A mean power is plausible up to _PLAUSIBLE_KW or this multiple of the meter's peak, whichever is higher."""
_ROLLOVER_PEAK_RATIO = 3
_MIN_ROLLOVER_KWH = 1000.0
_MAX_DECREASE_KWH = 50
_TIME_JUMP_S = 7 * 86_400
_MAX_INTERVAL_S = 366 * 86_400
_TOLERANCE_KWH = 0.002


@jit_no_alloc
def _compute_max_increase_kwh(register: RegisterRecord, elapsed_s: int) -> float:
    """Return the largest plausible increase of `register` in `elapsed_s`."""
    max_kw = max(_PLAUSIBLE_KW, _PLAUSIBLE_PEAK_RATIO * register.peak_kw)
    return max_kw * max(elapsed_s, _QUARTER_HOUR_S) / 3600


@jit_no_alloc
def _try_advance_register(register: RegisterRecord, time_s: int, value_kwh: float) -> bool:
    """Add the increase up to `value_kwh` to the open interval of `register`. Return False if the reading is suspect."""
    if np.isnan(value_kwh):
        return True
    increase_kwh = value_kwh - register.value_kwh if register.time_s else 0.0
    elapsed_s = time_s - register.time_s
    # A register that has only ever read zero may have been initializing, so the elapsed time does not raise its limit.
    max_increase_kwh = _compute_max_increase_kwh(register, elapsed_s if register.value_kwh or register.peak_kw else 0)

    rollover_kwh = 10 ** np.ceil(np.log10(max(register.value_kwh, _MIN_ROLLOVER_KWH)))
    is_near_rollover = 0 < value_kwh < 0.1 * rollover_kwh and register.value_kwh > 0.9 * rollover_kwh
    if register.peak_kw:
        max_rollover_increase_kwh = _ROLLOVER_PEAK_RATIO * register.peak_kw * max(elapsed_s, _QUARTER_HOUR_S) / 3600 + 1
    else:
        max_rollover_increase_kwh = max_increase_kwh

    if -_MAX_DECREASE_KWH <= increase_kwh < 0 and value_kwh >= register.value_kwh / 2:
        # After a small decrease, no energy is counted until the register exceeds its previous value.
        increase_kwh = 0.0
        value_kwh = register.value_kwh
    elif is_near_rollover and increase_kwh + rollover_kwh <= max_rollover_increase_kwh:
        increase_kwh += rollover_kwh
    elif not 0 <= increase_kwh <= max_increase_kwh:
        since_suspect_kwh = value_kwh - register.suspect_kwh
        since_suspect_s = time_s - register.suspect_time_s
        is_increasing = register.suspect_time_s > 0 and since_suspect_kwh > 0 and since_suspect_s > 0
        rate_ratio = since_suspect_kwh * elapsed_s / (increase_kwh * since_suspect_s)
        is_consistent = is_increasing and register.suspect_kwh > register.value_kwh and 0.2 < rate_ratio < 5
        is_plausible = is_increasing and since_suspect_kwh <= _compute_max_increase_kwh(register, since_suspect_s)
        if is_plausible and not is_consistent:
            # The register was reset or replaced, so counting resumes from the suspect value.
            increase_kwh = since_suspect_kwh
        elif not (is_consistent and register.has_consistent_rate):
            # The new value is accepted only at the third consecutive reading with a consistent rate.
            register.suspect_time_s = time_s
            register.suspect_kwh = value_kwh
            register.has_consistent_rate = is_consistent
            return False

    register.peak_kw = max(register.peak_kw, increase_kwh * 3600 / max(elapsed_s, _QUARTER_HOUR_S))
    register.time_s = time_s
    register.value_kwh = value_kwh
    register.open_kwh += increase_kwh
    register.suspect_time_s = 0
    register.suspect_kwh = 0
    register.has_consistent_rate = 0
    return True


@jit_no_alloc
def process_register_reading(
    store: IntervalStore, context: ReadingContext, time_s: int, import_kwh: float, export_kwh: float, is_future: bool
) -> int:
    """Apply the register values `import_kwh` and `export_kwh` at `time_s`, and return the reading's status code.

    `is_future` is true if `time_s` is more than a quarter-hour after the reading's arrival.
    """
    header = store.buffer_header[context.row]
    import_register = store.registers[context.row, IMPORT_REGISTER]
    if time_s <= import_register.time_s:
        if time_s >= header.open_start_s:
            return DUPLICATE
        return _insert_late_reading(store, context, time_s, import_kwh, export_kwh)

    # One wrong timestamp would spread the energy over every day up to it, so a second reading must confirm a jump.
    if is_future:
        max_elapsed_s = 3 * max(header.interval_s, _QUARTER_HOUR_S)
    elif header.interval_s:
        max_elapsed_s = max(_TIME_JUMP_S, 3 * header.interval_s)
    else:
        max_elapsed_s = 5 * _TIME_JUMP_S
    is_jump = import_register.time_s != 0 and time_s - import_register.time_s > max_elapsed_s
    is_confirmed = 0 < header.suspect_jump_s < time_s
    if is_jump and not is_confirmed:
        header.suspect_jump_s = time_s
        return BAD_REGISTER

    if not _try_advance_register(import_register, time_s, import_kwh):
        return BAD_REGISTER
    _try_advance_register(store.registers[context.row, EXPORT_REGISTER], time_s, export_kwh)
    header.suspect_jump_s = 0
    if time_s // _QUARTER_HOUR_S > header.open_start_s // _QUARTER_HOUR_S:
        close_register_interval(store, context)
    return USED


@jit_no_alloc
def close_register_interval(store: IntervalStore, context: ReadingContext) -> None:
    """Publish the meter's open interval, and open the next one at the last accepted reading."""
    header = store.buffer_header[context.row]
    import_register = store.registers[context.row, IMPORT_REGISTER]
    export_register = store.registers[context.row, EXPORT_REGISTER]
    length_s = import_register.time_s - header.open_start_s
    if 0 < length_s <= _MAX_INTERVAL_S:
        header.interval_s = length_s
        slot_index = insert_slot(store, context.row, header.slot_count, header.open_start_s)
        update_and_publish_slot(
            store, context, slot_index, length_s, import_register.open_kwh, export_register.open_kwh
        )
    header.open_start_s = import_register.time_s
    import_register.open_kwh = 0
    export_register.open_kwh = 0


@jit_no_alloc
def _insert_late_reading(
    store: IntervalStore, context: ReadingContext, time_s: int, import_kwh: float, export_kwh: float
) -> int:
    """Split the interval that contains `time_s`, or add one before the oldest, and return the reading's status code."""
    row_index = context.row
    header = store.buffer_header[row_index]
    import_register = store.registers[row_index, IMPORT_REGISTER]
    export_register = store.registers[row_index, EXPORT_REGISTER]
    slot_index = count_slots_until(store, row_index, time_s)
    is_split = slot_index > 0

    # The new interval runs from `time_s` to the start of the next one. Its energy excludes all later intervals.
    new_import_kwh = import_register.value_kwh - import_register.open_kwh - import_kwh
    new_export_kwh = export_register.value_kwh - export_register.open_kwh - export_kwh
    for later_index in range(slot_index, header.slot_count):
        later_slot = get_slot(store, row_index, later_index)
        new_import_kwh -= later_slot.import_kwh
        new_export_kwh -= later_slot.export_kwh

    split_slot = get_slot(store, row_index, slot_index - 1)
    start_s = to_int64(split_slot.timestamp_s) if is_split else time_s
    end_s = (
        to_int64(get_slot(store, row_index, slot_index).timestamp_s)
        if slot_index < header.slot_count
        else header.open_start_s
    )
    quarter_number = time_s // _QUARTER_HOUR_S
    if quarter_number == end_s // _QUARTER_HOUR_S or (is_split and quarter_number == start_s // _QUARTER_HOUR_S):
        return DUPLICATE
    precedes_full_buffer = not is_split and header.slot_count == SLOT_COUNT
    if precedes_full_buffer or end_s - start_s > _TIME_JUMP_S or not is_revisable(store, context, start_s * 1000):
        return LATE

    if is_split:
        max_import_kwh = np.float64(split_slot.import_kwh)
        max_export_kwh = np.float64(split_slot.export_kwh)
    else:
        max_import_kwh = _compute_max_increase_kwh(import_register, end_s - time_s)
        max_export_kwh = _compute_max_increase_kwh(export_register, end_s - time_s)
    if not -_TOLERANCE_KWH <= new_import_kwh <= max_import_kwh + _TOLERANCE_KWH or not import_kwh:
        return BAD_REGISTER
    new_import_kwh = min(max(new_import_kwh, 0.0), max_import_kwh)
    new_export_kwh = min(new_export_kwh, max_export_kwh) if new_export_kwh > 0 else 0.0

    if is_split:
        remaining_import_kwh = max_import_kwh - new_import_kwh
        remaining_export_kwh = max_export_kwh - new_export_kwh
        update_and_publish_slot(
            store, context, slot_index - 1, time_s - start_s, remaining_import_kwh, remaining_export_kwh
        )
    new_index = insert_slot(store, row_index, slot_index, time_s)
    update_and_publish_slot(store, context, new_index, end_s - time_s, new_import_kwh, new_export_kwh)
    return USED
