"""Check the order of a meter's frames, and compute the times of their samples."""

from ...models.jit import jit_internal
from .decoding import FrameHeader
from .detection import reset_detector
from .state import DetectorState, StreamState

# The status codes of a frame.
FRAME_ACCEPTED = 0
FRAME_DUPLICATE = 1
FRAME_LATE = 2
FRAME_BAD_SAMPLES = 3

NEW_SEGMENT = -1
"""Returned instead of an overlap count for a frame that is not contiguous with the previous frame."""

_MAX_JITTER_US = 5000
_CLOCK_STEP_US = 500_000
"""A timestamp error above this is a step of the meter's clock."""
_MAX_SEQUENCE_GAP_S = 60
"""A frame after a forward sequence gap shorter than this duration is accepted, regardless of its timestamp."""


@jit_internal
def check_frame_order(stream: StreamState, header: FrameHeader, sample_count: int) -> tuple[int, int]:
    """Return the FRAME_ status code of `header`, and the count of samples that overlap `stream`, or NEW_SEGMENT."""
    if not stream.phase_count:
        return FRAME_ACCEPTED, NEW_SEGMENT

    samples_before_restart = stream.pre_restart_next_sample - header.first_sample
    if samples_before_restart > 0 and header.time_us < stream.pre_restart_end_us - _MAX_JITTER_US:
        expected_age_us = samples_before_restart * 1e6 / header.rate_hz
        if abs(stream.pre_restart_end_us - header.time_us - expected_age_us) < _CLOCK_STEP_US:
            return FRAME_DUPLICATE, 0

    sample_gap = header.first_sample - stream.next_sample
    has_same_format = header.rate_hz == stream.rate_hz and header.phases == stream.phase_count
    has_expected_time = abs(header.time_us - stream.end_us - sample_gap * 1e6 / stream.rate_hz) < _CLOCK_STEP_US
    overlaps_partly = has_expected_time and -sample_count < sample_gap < 0
    if has_same_format and not stream.is_capture_ended and (sample_gap == 0 or overlaps_partly):
        return FRAME_ACCEPTED, -sample_gap

    # The meter may have restarted its counter, so the timestamp distinguishes new frames from old ones.
    is_resent = has_expected_time and sample_gap < 0 and not stream.is_capture_ended
    if header.time_us >= stream.end_us - _MAX_JITTER_US and not is_resent:
        return FRAME_ACCEPTED, NEW_SEGMENT
    # The previous timestamp may have been an outlier, so a small forward step of the counter also marks a new frame.
    if 0 < sample_gap < _MAX_SEQUENCE_GAP_S * stream.rate_hz:
        return FRAME_ACCEPTED, NEW_SEGMENT
    if stream.segment_start_sample <= header.first_sample < stream.next_sample:
        return FRAME_DUPLICATE, 0
    return FRAME_LATE, 0


@jit_internal
def start_segment(stream: StreamState, header: FrameHeader, filter_half_width: int) -> None:
    """Reset `stream` to begin a contiguous segment of samples at the frame of `header`."""
    if header.first_sample < stream.next_sample:
        stream.pre_restart_next_sample = stream.next_sample
        stream.pre_restart_end_us = stream.end_us
    stream.segment_start_sample = header.first_sample
    stream.anchor_sample = header.first_sample
    stream.anchor_us = header.time_us
    stream.rate_hz = header.rate_hz
    stream.phase_count = header.phases
    stream.search_start = header.first_sample + filter_half_width
    stream.scan_position = stream.search_start
    stream.is_locked = 0
    stream.low_voltage_sample_count = 0
    stream.period_samples = 0
    stream.is_capture_ended = 0


@jit_internal
def synchronize_clock(stream: StreamState, detector: DetectorState, header: FrameHeader, sample_count: int) -> None:
    """Advance `stream` past the frame, and re-anchor to `header.time_us` if the clock error exceeds _MAX_JITTER_US."""
    error_us = abs(header.time_us - get_sample_time_us(stream, header.first_sample))
    if error_us > _MAX_JITTER_US:
        stream.anchor_sample = header.first_sample
        stream.anchor_us = header.time_us
    if error_us > _CLOCK_STEP_US:
        reset_detector(detector)
    stream.next_sample = header.first_sample + sample_count
    stream.end_us = get_sample_time_us(stream, stream.next_sample)


@jit_internal
def get_sample_time_us(stream: StreamState, sample_number: int) -> int:
    return stream.anchor_us + round((sample_number - stream.anchor_sample) * 1e6 / stream.rate_hz)
