"""Validate interval and register readings, and upsert them into the interval store.

`declared_s` is the `interval_s` of a reading's record, or 0 if the record has none.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ...models.jit import jit_no_alloc, to_int64
from ...schemas.readings import MAX_ENERGY_KWH, MAX_REGISTER_KWH
from ...schemas.times import QUARTER_HOUR_MS
from ..core.local_time import get_local_day
from ..core.readings import END_OF_STREAM_MS, is_valid_timestamp
from ..core.status_codes import BAD_POWER, BAD_TIMESTAMP, DUPLICATE, KIND_MISMATCH, LATE, USED
from .attribution import is_revisable, publish_days, publish_slots, update_and_publish_slot, update_slot
from .daily_aggregates import ReadingContext
from .interval_store import (
    KIND_INTERVALS,
    KIND_REGISTERS,
    KIND_UNSET,
    SLOT_COUNT,
    IntervalStore,
    count_slots_until,
    get_slot,
    get_slot_start_ms,
    insert_slot,
)
from .output_buffer import MAX_ROWS_PER_READING
from .registers import close_register_interval, process_register_reading

_JANUARY_REFERENCE_DAY = 26 * 365 + 45
_JULY_REFERENCE_DAY = _JANUARY_REFERENCE_DAY + 180
"""The midnights of the two reference days identify a time zone's standard and daylight saving offsets."""
_MAX_JITTER_S = 10
_SPACING_SAMPLE_COUNT = 4
_MAX_INFERRED_INTERVAL_S = 86_400


class IntervalReadings(NamedTuple):
    """Readings as columns. Each meter's readings are in order of arrival."""

    meter: NDArray[np.int32]
    time_ms: NDArray[np.int64]
    energy_kwh: NDArray[np.float64]
    export_kwh: NDArray[np.float64]
    """NaN if the record has no export value."""
    length_s: NDArray[np.float64]
    """0 if the record declares no interval length, and -1 for a register reading."""
    origin: NDArray[np.int64]
    received_ms: NDArray[np.int64]


@njit(cache=True, nogil=True, error_model="numpy")
def upsert_intervals(
    start_index: int,
    readings: IntervalReadings,
    zone_indices: NDArray[np.int64],
    store: IntervalStore,
    max_ahead_ms: int,
    status_codes: NDArray[np.uint8],
) -> int:
    """Upsert `readings` from `start_index` on, and set their `status_codes`. `collect_kernel_rows` runs this kernel.

    Due days are published after the last reading of each record. A reading whose `received_ms` is END_OF_STREAM_MS
    flushes its meter's open register interval and all its days. Return the first index that was not processed.
    """
    reading_count = len(readings.meter)
    buffer = store.daily_aggregates.output_buffer
    scratch_buffer = np.empty(SLOT_COUNT)
    for reading_index in range(start_index, reading_count):
        if buffer.row_count[0] > len(buffer.rows) - MAX_ROWS_PER_READING:
            return reading_index
        context = ReadingContext(to_int64(readings.meter[reading_index]), zone_indices[reading_index], reading_index)
        header = store.buffer_header[context.row]
        time_ms = readings.time_ms[reading_index]
        received_ms = readings.received_ms[reading_index]
        energy_kwh = readings.energy_kwh[reading_index]
        export_kwh = readings.export_kwh[reading_index]
        length_s = readings.length_s[reading_index]
        kind = KIND_REGISTERS if length_s < 0 else KIND_INTERVALS
        min_kwh = 0.0 if kind == KIND_REGISTERS else -MAX_ENERGY_KWH
        max_kwh = MAX_REGISTER_KWH if kind == KIND_REGISTERS else MAX_ENERGY_KWH

        current_day = 0
        if received_ms == END_OF_STREAM_MS:
            close_register_interval(store, context)
            current_day = END_OF_STREAM_MS
        elif not min_kwh <= energy_kwh <= max_kwh or export_kwh < min_kwh or export_kwh > max_kwh:
            status_codes[reading_index] = BAD_POWER
        elif not is_valid_timestamp(time_ms, received_ms, max_ahead_ms):
            status_codes[reading_index] = BAD_TIMESTAMP
        elif header.kind != KIND_UNSET and header.kind != kind:
            status_codes[reading_index] = KIND_MISMATCH
        else:
            if header.kind == KIND_UNSET:
                header.heat_pump_probability = np.nan
            header.kind = kind
            _update_time_convention(store, context)
            time_s = (time_ms + 500) // 1000
            if kind == KIND_REGISTERS:
                is_future = time_ms > received_ms + QUARTER_HOUR_MS
                status_code = process_register_reading(store, context, time_s, energy_kwh, export_kwh, is_future)
            else:
                import_kwh = max(energy_kwh, 0.0)
                total_export_kwh = max(-energy_kwh, 0.0) + (0.0 if np.isnan(export_kwh) else abs(export_kwh))
                status_code = _upsert_interval(store, context, time_s, import_kwh, total_export_kwh, round(length_s))
            status_codes[reading_index] = status_code
            if status_code == USED:
                current_day = get_local_day(store.daily_aggregates.calendar, context.zone, time_ms)

        next_index = reading_index + 1
        if (
            next_index == reading_count
            or readings.origin[next_index] != readings.origin[reading_index]
            or readings.meter[next_index] != context.row
        ):
            publish_days(store, context, current_day, scratch_buffer)
    return reading_count


@jit_no_alloc
def _update_time_convention(store: IntervalStore, context: ReadingContext) -> None:
    """Freeze the meter's stored intervals if its time zone or the `interval_stamp` setting has changed.

    Under the new convention, a correction would retract an interval from other days than those it was added to.
    """
    header = store.buffer_header[context.row]
    midnight_ms = store.daily_aggregates.calendar.midnight_ms
    time_convention = midnight_ms[context.zone, _JANUARY_REFERENCE_DAY] + midnight_ms[context.zone, _JULY_REFERENCE_DAY]
    if store.is_timestamp_at_end:
        time_convention += 1
    if header.slot_count and header.time_convention != time_convention:
        newest_slot = get_slot(store, context.row, header.slot_count - 1)
        header.frozen_until_ms = get_slot_start_ms(store, context.row, newest_slot) + 1
    header.time_convention = time_convention


@jit_no_alloc
def _upsert_interval(
    store: IntervalStore,
    context: ReadingContext,
    timestamp_s: int,
    import_kwh: float,
    export_kwh: float,
    declared_s: int,
) -> int:
    """Insert or correct the interval at `timestamp_s`, and return the reading's status code."""
    row_index = context.row
    header = store.buffer_header[row_index]
    expected_length_s = declared_s or header.interval_s
    jitter_s = min(_MAX_JITTER_S, (expected_length_s or _MAX_INFERRED_INTERVAL_S) // 10)
    insertion_index = count_slots_until(store, row_index, timestamp_s + jitter_s)
    previous_slot = get_slot(store, row_index, insertion_index - 1)
    is_stored = insertion_index > 0 and previous_slot.timestamp_s >= timestamp_s - jitter_s
    if is_stored and _is_duplicate(store, row_index, insertion_index - 1, declared_s, import_kwh, export_kwh):
        return DUPLICATE

    start_ms = (timestamp_s - expected_length_s if store.is_timestamp_at_end else timestamp_s) * 1000
    if header.slot_count == SLOT_COUNT:
        # An interval that starts before the oldest slot may overlap evicted intervals, which can't be retracted.
        oldest_start_ms = get_slot_start_ms(store, row_index, get_slot(store, row_index, 0))
        if not insertion_index or (declared_s > 0 and start_ms < oldest_start_ms - jitter_s * 1000):
            return LATE
    if not is_revisable(store, context, start_ms):
        return LATE

    if is_stored:
        length_s = declared_s or to_int64(previous_slot.length_s)
        slot_index = insertion_index - 1
    else:
        length_s = declared_s
        slot_index = insert_slot(store, row_index, insertion_index, timestamp_s)
    header.interval_s = declared_s or _infer_interval_s(store, row_index) or header.interval_s

    # A meter's first slots were stored before its spacing was known, so all of them are resized. After that, only the
    # neighbours of the slot are truncated.
    is_warming_up = not declared_s and header.slot_count <= _SPACING_SAMPLE_COUNT + 1
    start_index = 0 if is_warming_up else max(slot_index - 1, 0)
    stop_index = header.slot_count if is_warming_up else min(slot_index + 2, header.slot_count)
    for other_index in range(start_index, stop_index):
        if other_index == slot_index:
            _prorate_interval(
                store, context, slot_index, declared_s, length_s or header.interval_s, import_kwh, export_kwh
            )
            continue
        slot = get_slot(store, row_index, other_index)
        max_length_s = header.interval_s if is_warming_up or not slot.length_s else to_int64(slot.length_s)
        new_length_s = _truncate_length_s(store, row_index, other_index, max_length_s)
        if new_length_s != slot.length_s and is_revisable(store, context, get_slot_start_ms(store, row_index, slot)):
            update_and_publish_slot(
                store, context, other_index, new_length_s, np.float64(slot.import_kwh), np.float64(slot.export_kwh)
            )
    return USED


@jit_no_alloc
def _find_last_covered_index(store: IntervalStore, row_index: int, slot_index: int, declared_s: int) -> int:
    """Return the index of the furthest slot that an interval of `declared_s` at `slot_index` fully covers.

    The result is usually `slot_index`. The search is in descending order if `store.is_timestamp_at_end`.
    """
    direction = -1 if store.is_timestamp_at_end else 1
    last_index = slot_index
    while 0 <= last_index + direction < store.buffer_header[row_index].slot_count:
        distance_s = _get_distance_s(store, row_index, slot_index, last_index + direction)
        slot_length_s = to_int64(get_slot(store, row_index, last_index + direction).length_s)
        jitter_s = min(_MAX_JITTER_S, slot_length_s // 10)
        if not slot_length_s or distance_s >= declared_s or distance_s + slot_length_s > declared_s + jitter_s:
            break
        last_index += direction
    return last_index


@jit_no_alloc
def _compute_slot_share(
    store: IntervalStore, row_index: int, slot_index: int, last_index: int, covered_index: int, length_s: int
) -> tuple[int, float]:
    """Return the length in seconds and the fraction of an interval's energy that are assigned to slot `covered_index`.

    The interval lasts `length_s`, and covers the slots from `slot_index` to `last_index`.
    """
    offset_s = _get_distance_s(store, row_index, slot_index, covered_index)
    slot_length_s = _truncate_length_s(store, row_index, covered_index, length_s - offset_s)
    last_offset_s = _get_distance_s(store, row_index, slot_index, last_index)
    if not last_offset_s:
        return slot_length_s, 1.0
    total_length_s = last_offset_s + _truncate_length_s(store, row_index, last_index, length_s - last_offset_s)
    return slot_length_s, slot_length_s / total_length_s


@jit_no_alloc
def _is_duplicate(
    store: IntervalStore, row_index: int, slot_index: int, declared_s: int, import_kwh: float, export_kwh: float
) -> bool:
    """Return whether the slots that interval `slot_index` covers hold its prorated `import_kwh` and `export_kwh`."""
    last_index = _find_last_covered_index(store, row_index, slot_index, declared_s)
    for covered_index in range(min(slot_index, last_index), max(slot_index, last_index) + 1):
        slot = get_slot(store, row_index, covered_index)
        slot_length_s, energy_fraction = _compute_slot_share(
            store, row_index, slot_index, last_index, covered_index, declared_s
        )
        if slot.import_kwh != np.float32(import_kwh * energy_fraction) or slot.export_kwh != np.float32(
            export_kwh * energy_fraction
        ):
            return False
        if declared_s and slot.length_s != slot_length_s:
            return False
    return True


@jit_no_alloc
def _prorate_interval(
    store: IntervalStore,
    context: ReadingContext,
    slot_index: int,
    declared_s: int,
    length_s: int,
    import_kwh: float,
    export_kwh: float,
) -> None:
    """Prorate `import_kwh` and `export_kwh` over the slots that interval `slot_index` covers, and publish them."""
    last_index = _find_last_covered_index(store, context.row, slot_index, declared_s)
    min_index = min(slot_index, last_index)
    max_index = max(slot_index, last_index)
    for covered_index in range(min_index, max_index + 1):
        slot_length_s, energy_fraction = _compute_slot_share(
            store, context.row, slot_index, last_index, covered_index, length_s
        )
        update_slot(
            store, context, covered_index, slot_length_s, import_kwh * energy_fraction, export_kwh * energy_fraction
        )
    publish_slots(store, context, min_index, max_index)


@jit_no_alloc
def _get_distance_s(store: IntervalStore, row_index: int, slot_index: int, other_index: int) -> int:
    """Return the absolute difference between the timestamps of the slots at `slot_index` and `other_index`."""
    timestamp_s = to_int64(get_slot(store, row_index, slot_index).timestamp_s)
    other_timestamp_s = to_int64(get_slot(store, row_index, other_index).timestamp_s)
    return abs(timestamp_s - other_timestamp_s)


@jit_no_alloc
def _infer_interval_s(store: IntervalStore, row_index: int) -> int:
    """Return the minimum spacing of the meter's newest slots, or 0 if it has fewer than two slots."""
    slot_count = store.buffer_header[row_index].slot_count
    if slot_count < 2:
        return 0
    spacing_s = _MAX_INFERRED_INTERVAL_S
    for slot_index in range(max(slot_count - _SPACING_SAMPLE_COUNT, 1), slot_count):
        spacing_s = min(spacing_s, _get_distance_s(store, row_index, slot_index, slot_index - 1))
    # A 23-hour day at a daylight saving transition must not shorten the intervals of a daily meter.
    return _MAX_INFERRED_INTERVAL_S if spacing_s >= _MAX_INFERRED_INTERVAL_S - 3600 else spacing_s


@jit_no_alloc
def _truncate_length_s(store: IntervalStore, row_index: int, slot_index: int, length_s: int) -> int:
    """Return `length_s`, reduced if necessary so that the slot at `slot_index` does not overlap its neighbour."""
    neighbour_index = slot_index - 1 if store.is_timestamp_at_end else slot_index + 1
    if 0 <= neighbour_index < store.buffer_header[row_index].slot_count:
        return min(length_s, _get_distance_s(store, row_index, slot_index, neighbour_index))
    return length_s
