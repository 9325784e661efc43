"""Buffer each meter's latest frames, and collect them into windows for the backward model.

When a window is full, its older half settles, with the newer half as context. At a gap, the entire window settles.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from .resampling import Frames, Gaps
from .state import WindowStates


class Windows(NamedTuple):
    """Windows that are ready to settle, as columns. Within a window, the newest frame comes first."""

    meter: NDArray[np.int32]
    start_ms: NDArray[np.int64]
    """The start of the oldest frame."""
    frame_count: NDArray[np.int64]
    """The number of frames that hold data. The rest are padding."""
    settle_frame_count: NDArray[np.int64]
    """The number of oldest frames that settle now."""
    is_final: NDArray[np.bool_]
    """True if a gap or a flush follows the window."""
    mean_w: NDArray[np.float32]
    """(windows, frames, steps)"""
    offset_ms: NDArray[np.uint16]
    """(windows, frames, steps)"""
    live_logits: NDArray[np.int8]
    """(windows, frames, logits)"""
    trigger_index: NDArray[np.int64]
    """The index of the released reading that completed the window."""


@njit(cache=True, nogil=True)
def collect_windows(
    frames: Frames,
    live_logits: NDArray[np.int8],
    gaps: Gaps,
    frame_ms: int,
    states: WindowStates,
    ring_w: NDArray[np.float32],
    ring_offset_ms: NDArray[np.uint16],
    ring_logits: NDArray[np.int8],
) -> Windows:
    """Append `frames` to their meters' ring buffers, and return the windows that are full or that one of `gaps` ends.

    The ring buffers are (meters, frames, ...), and are indexed by the frame's number modulo their size.
    """
    frame_row_indices = frames.meter
    frame_start_ms = frames.start_ms
    frame_mean_w = frames.mean_w
    frame_offset_ms = frames.offset_ms
    _, ring_size, steps_per_frame = ring_w.shape
    logit_count = live_logits.shape[1]
    half_size = ring_size // 2

    capacity = len(gaps) + min(len(frame_row_indices), len(states) + len(frame_row_indices) // half_size)
    row_indices = np.empty(capacity, np.int32)
    start_ms = np.empty(capacity, np.int64)
    frame_count = np.empty(capacity, np.int64)
    settle_frame_count = np.empty(capacity, np.int64)
    is_final = np.empty(capacity, np.bool_)
    mean_w = np.empty((capacity, ring_size, steps_per_frame), np.float32)
    offset_ms = np.empty((capacity, ring_size, steps_per_frame), np.uint16)
    logits = np.empty((capacity, ring_size, logit_count), np.int8)
    trigger_index = np.empty(capacity, np.int64)

    def emit_window(window_index: int, row_index: int, ends_segment: bool, reading_index: int) -> None:
        """Copy the ring buffer at `row_index` to output window `window_index`, and remove the frames that settle."""
        state = states[row_index]
        settling_count = state.frame_count if ends_segment else half_size
        row_indices[window_index] = row_index
        start_ms[window_index] = state.start_ms
        frame_count[window_index] = state.frame_count
        settle_frame_count[window_index] = settling_count
        is_final[window_index] = ends_segment
        trigger_index[window_index] = reading_index
        slot_index = state.start_ms // frame_ms % ring_size
        for frame_age in range(state.frame_count - 1, -1, -1):
            for step_index in range(steps_per_frame):
                mean_w[window_index, frame_age, step_index] = ring_w[row_index, slot_index, step_index]
                offset_ms[window_index, frame_age, step_index] = ring_offset_ms[row_index, slot_index, step_index]
            for column_index in range(logit_count):
                logits[window_index, frame_age, column_index] = ring_logits[row_index, slot_index, column_index]
            slot_index = 0 if slot_index == ring_size - 1 else slot_index + 1
        logits[window_index, state.frame_count :] = 0
        state.start_ms += settling_count * frame_ms
        state.frame_count -= settling_count

    window_count = 0
    gap_index = 0
    for frame_index in range(len(frame_row_indices) + 1):
        while gap_index < len(gaps) and gaps[gap_index].frame_index == frame_index:
            gap = gaps[gap_index]
            if states[gap.meter].frame_count:
                emit_window(window_count, gap.meter, True, gap.trigger_index)
                window_count += 1
            gap_index += 1
        if frame_index == len(frame_row_indices):
            break

        row_index = frame_row_indices[frame_index]
        slot_index = frame_start_ms[frame_index] // frame_ms % ring_size
        if not states[row_index].frame_count:
            states[row_index].start_ms = frame_start_ms[frame_index]
        for step_index in range(steps_per_frame):
            ring_w[row_index, slot_index, step_index] = frame_mean_w[frame_index, step_index]
            ring_offset_ms[row_index, slot_index, step_index] = frame_offset_ms[frame_index, step_index]
        for column_index in range(logit_count):
            ring_logits[row_index, slot_index, column_index] = live_logits[frame_index, column_index]
        states[row_index].frame_count += 1
        if states[row_index].frame_count == ring_size:
            emit_window(window_count, row_index, False, frames.trigger_index[frame_index])
            window_count += 1
    return Windows(
        row_indices[:window_count],
        start_ms[:window_count],
        frame_count[:window_count],
        settle_frame_count[:window_count],
        is_final[:window_count],
        mean_w[:window_count],
        offset_ms[:window_count],
        logits[:window_count],
        trigger_index[:window_count],
    )
