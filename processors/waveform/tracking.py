"""The main kernel: process frames cycle by cycle, and collect switching events, power readings and signal errors."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ...models.jit import jit_inline_with_alloc, jit_internal
from ...models.waveform.features import POINTS_PER_CYCLE
from ...schemas.frames import MAX_PHASES, MAX_RATE_HZ, FrameFlag
from .cycles import (
    CYCLE_INCOMPLETE,
    CYCLE_INVALID,
    SampleArray,
    build_interpolation_filter,
    compute_detector_features,
    compute_filter_scale,
    find_next_cycle,
    resample_cycle,
)
from .decoding import FrameColumns, FrameHeader, FrameHeaders
from .detection import (
    CHANGE_POLARITY_REVERSAL,
    CHANGE_SWITCHING,
    finalize_transient,
    reset_detector,
    skip_cycle,
    update_detector,
)
from .ordering import (
    FRAME_ACCEPTED,
    FRAME_BAD_SAMPLES,
    NEW_SEGMENT,
    check_frame_order,
    get_sample_time_us,
    start_segment,
    synchronize_clock,
)
from .signal_quality import MIN_ACTIVE_POWER_W, detect_signal_error, update_flow_direction
from .state import (
    DETECTOR_FEATURE_COUNT,
    ERROR_FRAMES_LOST,
    ERROR_NO_VOLTAGE,
    ERROR_NONE,
    ERROR_REVERSED_POLARITY,
    FLOW_BIDIRECTIONAL,
    FLOW_IMPORT,
    MAX_CHANNELS,
    SETTLING_CYCLES,
    WINDOW_CYCLES,
    ClipLevels,
    DetectorState,
    DetectorStates,
    StreamState,
    StreamStates,
    WaveformRows,
)

_LAST_FLAG = int(FrameFlag.LAST)
_EXPORTS_FLAG = int(FrameFlag.EXPORTS)
_MAX_SAMPLE_MAGNITUDE = 1e6
_ERROR_EPISODE_GAP_US = 10_000_000
"""An episode of a signal error ends after this long without the error."""
_MAX_FILTER_SCALE = int(compute_filter_scale(MAX_RATE_HZ))
_INTERPOLATION_FILTERS = tuple(build_interpolation_filter(scale) for scale in range(1, _MAX_FILTER_SCALE + 1))


class _FrameArrays(NamedTuple):
    """FrameColumns, converted to types that numba accepts."""

    headers: FrameHeaders
    row_indices: NDArray[np.int32]
    payload_offsets: NDArray[np.int64]
    sample_counts: NDArray[np.int64]
    max_sample_count: int
    filter_indices: NDArray[np.int64]
    """The index of each frame's filter in _INTERPOLATION_FILTERS."""
    int16_payload: NDArray[np.int16]
    float32_payload: SampleArray
    """A view of the same bytes as `int16_payload`."""


class TrackingParameters(NamedTuple):
    min_change_va: float
    power_interval_us: int
    use_median: bool


class TrackingResult(NamedTuple):
    """The outputs of `track_frames`. `frame_index` is the frame that was being processed when the entry was added."""

    switching_events: list[tuple[int, int, int, SampleArray]]
    """Entries of (frame_index, start_us, settled_us, steady_cycles), with the cycles of `finalize_transient`."""
    power_readings: list[tuple[int, int, float]]
    """Entries of (frame_index, interval_start_us, mean_power_w)."""
    signal_errors: list[tuple[int, int, int]]
    """Entries of (frame_index, error_code, start_us)."""


def track_frames(
    frames: FrameColumns, row_indices: NDArray[np.int32], rows: WaveformRows, parameters: TrackingParameters
) -> tuple[NDArray[np.uint8], TrackingResult]:
    """Update `rows` with `frames`, and return the status code of each frame and the outputs.

    `row_indices` holds the index in `rows` of each frame's meter.
    """
    frame_arrays = _FrameArrays(
        headers=frames.headers,
        row_indices=row_indices,
        payload_offsets=frames.payload_offsets,
        sample_counts=frames.sample_counts,
        max_sample_count=int(frames.sample_counts.max()),
        filter_indices=compute_filter_scale(frames.headers["rate_hz"]) - 1,
        int16_payload=np.frombuffer(frames.payload, "<i2"),
        float32_payload=np.frombuffer(frames.payload, "<f4"),
    )
    return _process_frames(
        frame_arrays,
        _INTERPOLATION_FILTERS,
        rows["stream"],
        rows["detector"],
        rows["clip_levels"],
        rows["cycle_buffer"],
        rows["carryover"],
        parameters,
    )


@njit(cache=True, nogil=True)
def _process_frames(
    frames: _FrameArrays,
    filters: tuple[SampleArray, ...],
    streams: StreamStates,
    detectors: DetectorStates,
    clip_levels: ClipLevels,
    cycle_buffers: SampleArray,
    carryovers: SampleArray,
    parameters: TrackingParameters,
) -> tuple[NDArray[np.uint8], TrackingResult]:
    # numba cannot infer the type of an empty list, so each list is an empty slice of one example entry.
    result = TrackingResult([(0, 0, 0, np.empty((0, 0, 0), np.float32))][:0], [(0, 0, 0.0)][:0], [(0, 0, 0)][:0])
    status_codes = np.zeros(len(frames.row_indices), np.uint8)
    # This buffer holds the meter's carryover, followed by the new samples of the frame.
    sample_buffer = np.empty((MAX_CHANNELS, carryovers.shape[2] + frames.max_sample_count), np.float32)
    cycle = np.empty((MAX_CHANNELS, POINTS_PER_CYCLE), np.float32)
    scratch = np.zeros((2, MAX_PHASES, DETECTOR_FEATURE_COUNT))
    for frame_index, row_index in enumerate(frames.row_indices):
        header = frames.headers[frame_index]
        stream = streams[row_index]
        detector = detectors[row_index]
        sample_count = frames.sample_counts[frame_index]
        channel_count = 2 * np.int64(header.phases)
        taps = filters[frames.filter_indices[frame_index]]
        filter_half_width = taps.shape[1] // 2

        # 1. Validate the frame's order and its samples, before any state changes.
        status_code, overlap_count = check_frame_order(stream, header, sample_count)
        is_new_segment = overlap_count == NEW_SEGMENT
        skipped_count = 0 if is_new_segment else overlap_count
        carryover_count = 0 if is_new_segment else stream.carryover_count
        new_samples = sample_buffer[:channel_count, carryover_count : carryover_count + sample_count - skipped_count]
        payload_offset = frames.payload_offsets[frame_index] + skipped_count * channel_count
        if status_code == FRAME_ACCEPTED:
            if header.sample_bytes == 2:
                has_valid_samples = _decode_samples(frames.int16_payload, payload_offset, header, new_samples)
            else:
                has_valid_samples = _decode_samples(frames.float32_payload, payload_offset, header, new_samples)
            if not has_valid_samples:
                status_code = FRAME_BAD_SAMPLES
        status_codes[frame_index] = status_code
        if status_code != FRAME_ACCEPTED:
            continue

        # 2. Update the stream's position, clock and flow directions.
        if is_new_segment:
            if stream.phase_count and not stream.is_capture_ended:
                _report_signal_error(result, frame_index, stream, ERROR_FRAMES_LOST, stream.end_us)
            start_segment(stream, header, filter_half_width)
            reset_detector(detector)
        synchronize_clock(stream, detector, header, sample_count)
        for phase_index in range(MAX_PHASES):
            if header.flags & _EXPORTS_FLAG:
                stream.flow_directions[phase_index] = FLOW_BIDIRECTIONAL
            else:
                stream.flow_directions[phase_index] = min(stream.flow_directions[phase_index], FLOW_IMPORT)

        # 3. Process every cycle that the frame completes.
        for channel_index in range(channel_count):
            for sample_index in range(carryover_count):
                sample_buffer[channel_index, sample_index] = carryovers[row_index, channel_index, sample_index]
        base_sample = stream.next_sample - carryover_count - new_samples.shape[1]
        meter_state = (stream, detector, clip_levels[row_index], cycle_buffers[row_index])
        samples = sample_buffer[:channel_count]
        _process_cycles(
            result, frame_index, meter_state, samples, base_sample, taps, parameters, cycle[:channel_count], scratch
        )

        # 4. Store the samples of the incomplete cycle for the next frame.
        cycle_start = stream.search_start if stream.is_locked else stream.scan_position
        carryover_start = max(cycle_start - filter_half_width - 1, base_sample)
        previous_carryover_count = stream.carryover_count
        stream.carryover_count = max(stream.next_sample - carryover_start, 0)
        for channel_index in range(channel_count):
            for sample_index in range(stream.carryover_count):
                carryovers[row_index, channel_index, sample_index] = sample_buffer[
                    channel_index, carryover_start - base_sample + sample_index
                ]
            for sample_index in range(stream.carryover_count, previous_carryover_count):
                carryovers[row_index, channel_index, sample_index] = 0

        # 5. At the end of a capture, flush the unfinished transient and the current power interval.
        if header.flags & _LAST_FLAG:
            if detector.transient_cycle_count and not detector.skipped_cycle_count:
                _report_transient(
                    result, frame_index, stream, detector, cycle_buffers[row_index], parameters, stream.end_us
                )
            _flush_power_interval(result, frame_index, stream, parameters)
            stream.is_capture_ended = 1
    return status_codes, result


@jit_internal
def _decode_samples(
    payload: NDArray[np.int16] | SampleArray, payload_offset: int, header: FrameHeader, samples: SampleArray
) -> bool:
    """Scale a frame's samples to volts and amperes, and write them to `samples`, which has shape (channels, n).

    Return whether all values are numbers with a magnitude below _MAX_SAMPLE_MAGNITUDE.
    """
    channel_count, sample_count = samples.shape
    is_valid = True
    for channel_index in range(channel_count):
        # The payload has all voltages of an instant before its currents, whereas `samples` alternates them by phase.
        scale = header.amperes_per_unit if channel_index % 2 else header.volts_per_unit
        channel_offset = payload_offset + channel_index // 2 + channel_index % 2 * channel_count // 2
        for sample_index in range(sample_count):
            sample_value = np.float32(payload[np.uint64(channel_offset + sample_index * channel_count)]) * scale
            samples[channel_index, np.uint64(sample_index)] = sample_value
            is_valid &= abs(sample_value) < _MAX_SAMPLE_MAGNITUDE
    return is_valid


@jit_inline_with_alloc
def _process_cycles(
    result: TrackingResult,
    frame_index: int,
    meter_state: tuple[StreamState, DetectorState, ClipLevels, SampleArray],
    samples: SampleArray,
    base_sample: int,
    taps: SampleArray,
    parameters: TrackingParameters,
    cycle: SampleArray,
    scratch: NDArray[np.float64],
) -> None:
    """Process every complete cycle in `samples`, whose first column is the sample `base_sample`.

    `cycle` and `scratch` are work buffers.
    """
    stream, detector, clip_levels, cycle_buffer = meter_state
    stop_sample = stream.next_sample - taps.shape[1] // 2
    while True:
        status_code, start_sample, start_offset = find_next_cycle(stream, samples[0], base_sample, stop_sample)
        if status_code == CYCLE_INCOMPLETE:
            return
        end_us = get_sample_time_us(stream, stream.scan_position)
        error_code = ERROR_NO_VOLTAGE
        power_w = 0.0
        if status_code != CYCLE_INVALID:
            start_index = start_sample - base_sample
            stop_index = stream.scan_position - base_sample
            resample_cycle(samples, start_index, start_offset, stream.period_samples, taps, cycle)
            features = detector.cycle_features[detector.cycle_count % SETTLING_CYCLES]
            power_w = compute_detector_features(cycle, features)
            error_code = detect_signal_error(stream, clip_levels, features, samples, start_index, stop_index)

        has_error = error_code != ERROR_NONE
        has_reverse_flow = False
        has_direction_changed = False
        if not has_error:
            has_reverse_flow, has_direction_changed = update_flow_direction(stream, detector)
        stream.reverse_flow_cycle_count = stream.reverse_flow_cycle_count + 1 if has_reverse_flow else 0
        if has_error:
            _report_signal_error(result, frame_index, stream, error_code, end_us)
        elif stream.reverse_flow_cycle_count > 1:  # a switching event can cause one cycle of reverse flow
            _report_signal_error(result, frame_index, stream, ERROR_REVERSED_POLARITY, end_us)

        # A signal error can extend undetected into the next cycle, so that cycle is skipped too.
        follows_invalid_cycle = stream.is_last_cycle_invalid
        stream.is_last_cycle_invalid = has_error or has_direction_changed
        if follows_invalid_cycle or stream.is_last_cycle_invalid:
            if error_code == ERROR_NO_VOLTAGE:
                reset_detector(detector)
            else:
                skip_cycle(detector)
            continue

        start_us = get_sample_time_us(stream, start_sample)
        detector.cycle_start_us[detector.cycle_count % SETTLING_CYCLES] = start_us
        power_interval_index = start_us // parameters.power_interval_us
        if power_interval_index != stream.power_interval_index:
            _flush_power_interval(result, frame_index, stream, parameters)
            stream.power_interval_index = power_interval_index
        is_importing = not stream.reverse_flow_cycle_count and power_w > -MIN_ACTIVE_POWER_W
        if stream.flow_directions[0] == FLOW_BIDIRECTIONAL or is_importing:
            stream.energy_j += power_w * stream.period_samples / stream.rate_hz
            stream.covered_s += stream.period_samples / stream.rate_hz

        for channel_index in range(len(cycle)):
            for point_index in range(POINTS_PER_CYCLE):
                cycle_buffer[channel_index, detector.cycle_count % WINDOW_CYCLES, point_index] = cycle[
                    channel_index, point_index
                ]
        has_settled = update_detector(
            detector, cycle_buffer, stream.phase_count, parameters.min_change_va, parameters.use_median, scratch
        )
        if has_settled:
            _report_transient(result, frame_index, stream, detector, cycle_buffer, parameters, end_us)


@jit_internal
def _report_transient(
    result: TrackingResult,
    frame_index: int,
    stream: StreamState,
    detector: DetectorState,
    cycle_buffer: SampleArray,
    parameters: TrackingParameters,
    settled_us: int,
) -> None:
    """Finalize the transient of `detector`, and append any switching event or polarity reversal to `result`."""
    change_code, steady_cycles = finalize_transient(
        detector,
        cycle_buffer,
        stream.phase_count,
        parameters.min_change_va,
        parameters.use_median,
        stream.flow_directions,
    )
    if change_code == CHANGE_SWITCHING:
        result.switching_events.append((frame_index, detector.transient_start_us, settled_us, steady_cycles))
    elif change_code == CHANGE_POLARITY_REVERSAL:
        _report_signal_error(result, frame_index, stream, ERROR_REVERSED_POLARITY, detector.transient_start_us)


@jit_internal
def _flush_power_interval(
    result: TrackingResult, frame_index: int, stream: StreamState, parameters: TrackingParameters
) -> None:
    """Append the current interval's mean power to `result` if coverage is at least 50%, and reset the accumulators."""
    if stream.covered_s * 1e6 >= parameters.power_interval_us / 2:
        interval_start_us = stream.power_interval_index * parameters.power_interval_us
        result.power_readings.append((frame_index, interval_start_us, stream.energy_j / stream.covered_s))
    stream.energy_j = 0
    stream.covered_s = 0


@jit_internal
def _report_signal_error(
    result: TrackingResult, frame_index: int, stream: StreamState, error_code: int, time_us: int
) -> None:
    """Append an error to `result` if `error_code` is ERROR_FRAMES_LOST or `time_us` starts a new error episode."""
    if error_code == ERROR_FRAMES_LOST or abs(time_us - stream.last_error_us[error_code]) > _ERROR_EPISODE_GAP_US:
        result.signal_errors.append((frame_index, error_code, time_us))
    stream.last_error_us[error_code] = time_us
