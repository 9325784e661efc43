"""Sort each meter's readings by time, and assign a status code to each reading.

A reading stays in the meter's reorder buffer until the meter's newest reading is `grace_ms` later. A reading that is
more than `max_gap_ms` after the newest is quarantined until the next reading shows whether the meter's clock
advanced, so that one wrong timestamp cannot make all the following readings late.
"""

from typing import Annotated, Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ...models.jit import to_uint64
from ...schemas.readings import MAX_POWER_W
from ..core.readings import (
    END_OF_STREAM_MS,
    RELEASED_READING_DTYPE,
    PowerReadings,
    ReleasedReadings,
    is_valid_timestamp,
)
from ..core.state_table import StateRows
from ..core.status_codes import BAD_POWER, BAD_TIMESTAMP, DUPLICATE, LATE, USED
from .state import OrderingStates

TIMESTAMP_OUTLIER_DTYPE = np.dtype(
    [
        ("trigger_index", "i8"),  # the input reading that contradicted it
        ("origin", "i8"),
        ("time_ms", "i8"),
        ("meter", "i4"),
        ("watts", "f4"),
    ]
)
TimestampOutliers = Annotated[Any, TIMESTAMP_OUTLIER_DTYPE]
"""Quarantined readings that a later reading contradicted."""


def drain_pending_readings(row_indices: NDArray[np.integer], rows: StateRows) -> ReleasedReadings:
    """Return the buffered readings of each of `rows` at `row_indices`, followed by a sentinel at END_OF_STREAM_MS.

    Only `time_ms`, `watts` and `trigger_index` are set. `trigger_index` is an index of `row_indices`.
    """
    slot_indices = np.arange(rows["pending_ms"].shape[1])
    pending_counts = rows["ordering"]["pending_count"][row_indices, None]
    released_readings = np.zeros((len(row_indices), len(slot_indices)), RELEASED_READING_DTYPE)
    released_readings["trigger_index"] = np.arange(len(row_indices))[:, None]
    released_readings["watts"] = rows["pending_w"][row_indices]
    released_readings["time_ms"] = np.where(
        slot_indices < pending_counts, rows["pending_ms"][row_indices], END_OF_STREAM_MS
    )
    return released_readings[slot_indices <= pending_counts]


@njit(cache=True, nogil=True, error_model="numpy")
def reorder_readings(
    readings: PowerReadings,
    states: OrderingStates,
    pending_ms: NDArray[np.int64],
    pending_w: NDArray[np.float32],
    grace_ms: int,
    max_gap_ms: int,
    max_ahead_ms: int,
) -> tuple[NDArray[np.uint8], ReleasedReadings, TimestampOutliers]:
    """Return the status codes of `readings`, the readings released from the reorder buffers, and the outliers.

    `pending_ms` and `pending_w` are the reorder buffers: (meters, capacity), oldest reading first.
    """
    row_indices, times_ms, powers_w, origins, received_ms = readings
    reading_count = len(row_indices)
    capacity = pending_ms.shape[1]
    status_codes = np.zeros(reading_count, np.uint8)
    outliers = np.empty(reading_count, TIMESTAMP_OUTLIER_DTYPE)
    released_readings = np.empty(reading_count + min(reading_count, len(states)) * capacity, RELEASED_READING_DTYPE)
    outlier_count = 0
    released_count = 0

    def insert_reading(
        row_index: int, time_ms: int, watts: float, output_index: int, trigger_index: int
    ) -> tuple[int, int]:
        """Buffer the reading at `time_ms`, and write the readings older than `grace_ms` to `released_readings`.

        Writing starts at `output_index`. Return the status code and the new length of `released_readings`.
        """
        state = states[row_index]
        insert_index = state.pending_count
        while insert_index and pending_ms[row_index, insert_index - 1] > time_ms:
            insert_index -= 1
        if time_ms == state.released_ms or (insert_index and pending_ms[row_index, insert_index - 1] == time_ms):
            return DUPLICATE, output_index
        if time_ms < state.max_time_ms - grace_ms or time_ms < state.released_ms:
            return LATE, output_index
        for slot_index in range(state.pending_count, insert_index, -1):
            pending_ms[row_index, slot_index] = pending_ms[row_index, slot_index - 1]
            pending_w[row_index, slot_index] = pending_w[row_index, slot_index - 1]
        pending_ms[row_index, insert_index] = time_ms
        pending_w[row_index, insert_index] = watts
        state.pending_count += 1
        state.max_time_ms = max(state.max_time_ms, time_ms)

        due_count = 0
        # A meter that sends more than one reading a second fills its buffer, and so gets a shorter grace period.
        while due_count < state.pending_count and (
            pending_ms[row_index, due_count] <= state.max_time_ms - grace_ms
            or state.pending_count - due_count == capacity
        ):
            reading = released_readings[output_index + due_count]
            reading.meter = row_index
            reading.previous_ms = state.released_ms
            reading.previous_w = state.released_w
            reading.trigger_index = trigger_index
            reading.time_ms = state.released_ms = pending_ms[row_index, due_count]
            reading.watts = state.released_w = pending_w[row_index, due_count]
            due_count += 1

        state.pending_count -= due_count
        for slot_index in range(state.pending_count if due_count else 0):
            # With unsigned indices, numba omits its check for negative ones.
            target_index = to_uint64(slot_index)
            source_index = to_uint64(slot_index + due_count)
            pending_ms[row_index, target_index] = pending_ms[row_index, source_index]
            pending_w[row_index, target_index] = pending_w[row_index, source_index]
        for slot_index in range(state.pending_count, state.pending_count + due_count):
            pending_ms[row_index, slot_index] = 0
            pending_w[row_index, slot_index] = 0
        return USED, output_index + due_count

    for reading_index in range(reading_count):
        row_index = to_uint64(row_indices[reading_index])
        time_ms = times_ms[reading_index]
        watts = powers_w[reading_index]
        state = states[row_index]
        if not abs(watts) <= MAX_POWER_W:  # also true for NaN
            status_codes[reading_index] = BAD_POWER
            continue
        if not is_valid_timestamp(time_ms, received_ms[reading_index], max_ahead_ms):
            status_codes[reading_index] = BAD_TIMESTAMP
            continue

        if state.quarantined_ms and time_ms > state.max_time_ms:
            if time_ms == state.quarantined_ms:
                status_codes[reading_index] = DUPLICATE
                continue
            if time_ms >= state.quarantined_ms - grace_ms:
                _, released_count = insert_reading(
                    row_index, state.quarantined_ms, state.quarantined_w, released_count, reading_index
                )
            elif time_ms >= state.quarantined_ms - max_gap_ms and time_ms > state.max_time_ms + max_gap_ms:
                # This reading confirms that the clock jump, but is more than `grace_ms` behind the quarantined reading.
                status_codes[reading_index] = LATE
                continue
            else:
                outlier = outliers[outlier_count]
                outlier.trigger_index = reading_index
                outlier.origin = state.quarantined_origin
                outlier.meter = row_index
                outlier.time_ms = state.quarantined_ms
                outlier.watts = state.quarantined_w
                outlier_count += 1
            state.quarantined_ms = 0
            state.quarantined_origin = 0
            state.quarantined_w = 0

        if time_ms > state.max_time_ms + max_gap_ms:
            state.quarantined_ms = time_ms
            state.quarantined_origin = origins[reading_index]
            state.quarantined_w = watts
        else:
            status_codes[reading_index], released_count = insert_reading(
                row_index, time_ms, watts, released_count, reading_index
            )
    return status_codes, released_readings[:released_count], outliers[:outlier_count]
