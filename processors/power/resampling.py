"""Resample ordered readings of any cadence to the model's regular steps, and group the steps into frames.

A reading's value holds until the next reading, so a step's mean is exact for meters that report on change.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..core.readings import ReleasedReadings
from .state import StepStates

UNCOVERED_OFFSET = 0xFFFF
"""The `offset_ms` of a step that lies before the meter's first reading."""

GAP_DTYPE = np.dtype(
    [
        ("frame_index", "i8"),  # the number of frames that were completed before the gap
        ("meter", "i8"),
        ("start_ms", "i8"),
        ("end_ms", "i8"),
        ("trigger_index", "i8"),  # the released reading that ended the gap
    ]
)
Gaps = Annotated[Any, GAP_DTYPE]
"""Ranges of time without readings, ordered by `frame_index`."""


class Frames(NamedTuple):
    """Completed frames, as columns, in the order of their completion."""

    meter: NDArray[np.int32]
    is_segment_start: NDArray[np.bool_]
    """True for the meter's first frame, and for its first after a gap."""
    start_ms: NDArray[np.int64]
    mean_w: NDArray[np.float32]
    """(frames, steps)"""
    offset_ms: NDArray[np.uint16]
    """(frames, steps): the time from a step's start to its first reading, or 0 if it has none. Events use this time."""
    end_w: NDArray[np.float32]
    """The power at the frame's end."""
    closed_ms: NDArray[np.int64]
    """The time of the first reading at or after the frame's end."""
    trigger_index: NDArray[np.int64]
    """The index, among the released readings, of the reading at `closed_ms`."""


@njit(cache=True, nogil=True, error_model="numpy")
def resample_to_frames(
    released_readings: ReleasedReadings,
    states: StepStates,
    open_frame_w: NDArray[np.float32],
    open_frame_offset_ms: NDArray[np.uint16],
    step_ms: int,
    max_gap_ms: int,
) -> tuple[Frames, Gaps]:
    """Return the frames that `released_readings` complete, and the gaps longer than `max_gap_ms`.

    `open_frame_w` and `open_frame_offset_ms` are (meters, steps), and hold each meter's incomplete frame.
    """
    steps_per_frame = open_frame_w.shape[1]
    frame_ms = steps_per_frame * step_ms
    frame_count = 0
    gap_count = 0
    for reading in released_readings:
        if reading.time_ms - reading.previous_ms > max_gap_ms:
            gap_count += 1
        else:
            frame_count += reading.time_ms // frame_ms - reading.previous_ms // frame_ms

    row_indices = np.empty(frame_count, np.int32)
    is_segment_start = np.empty(frame_count, np.bool_)
    start_ms = np.empty(frame_count, np.int64)
    mean_w = np.empty((frame_count, steps_per_frame), np.float32)
    offset_ms = np.empty((frame_count, steps_per_frame), np.uint16)
    end_w = np.empty(frame_count, np.float32)
    closed_ms = np.empty(frame_count, np.int64)
    trigger_index = np.empty(frame_count, np.int64)
    gaps = np.empty(gap_count, GAP_DTYPE)

    frame_index = 0
    gap_index = 0
    for reading_index, reading in enumerate(released_readings):
        row_index = reading.meter
        time_ms = reading.time_ms
        since_ms = reading.previous_ms
        state = states[row_index]
        if time_ms - since_ms > max_gap_ms:
            gap = gaps[gap_index]
            gap.frame_index = frame_index
            gap.meter = row_index
            gap.start_ms = since_ms
            gap.end_ms = time_ms
            gap.trigger_index = reading_index
            gap_index += 1
            state.energy_wms = 0
            state.frame_count = 0
            state.covered_from_ms = time_ms
            state.first_reading_ms = time_ms
            open_frame_w[row_index] = reading.watts
            open_frame_offset_ms[row_index] = UNCOVERED_OFFSET
            continue

        for step_number in range(since_ms // step_ms, time_ms // step_ms):
            step_index = step_number % steps_per_frame
            step_end_ms = (step_number + 1) * step_ms
            energy_wms = state.energy_wms + reading.previous_w * (step_end_ms - since_ms)
            open_frame_w[row_index, step_index] = energy_wms / (step_end_ms - state.covered_from_ms)
            open_frame_offset_ms[row_index, step_index] = max(state.first_reading_ms - step_number * step_ms, 0)
            state.energy_wms = 0
            state.first_reading_ms = 0
            state.covered_from_ms = step_end_ms
            since_ms = step_end_ms
            if step_index == steps_per_frame - 1:
                row_indices[frame_index] = row_index
                is_segment_start[frame_index] = state.frame_count == 0
                start_ms[frame_index] = step_end_ms - frame_ms
                closed_ms[frame_index] = time_ms
                trigger_index[frame_index] = reading_index
                end_w[frame_index] = reading.watts if step_end_ms == time_ms else reading.previous_w
                for column_index in range(steps_per_frame):
                    mean_w[frame_index, column_index] = open_frame_w[row_index, column_index]
                    offset_ms[frame_index, column_index] = open_frame_offset_ms[row_index, column_index]
                state.frame_count += 1
                frame_index += 1
        state.energy_wms += reading.previous_w * (time_ms - since_ms)
        state.first_reading_ms = state.first_reading_ms or time_ms
    return Frames(row_indices, is_segment_start, start_ms, mean_w, offset_ms, end_w, closed_ms, trigger_index), gaps
