"""Segment samples into mains cycles of any frequency, and resample each cycle to POINTS_PER_CYCLE points."""

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray

from ...models.jit import jit_fastmath, jit_internal
from ...models.waveform.features import POINTS_PER_CYCLE
from ...schemas.frames import validate_sample_rate
from .state import (
    ACTIVE_POWER_INDEX,
    REACTIVE_POWER_INDEX,
    RMS_VOLTAGE_INDEX,
    STREAM_STATE_DTYPE,
    StreamState,
    StreamStates,
)

SampleArray = NDArray[np.float32]
DetectorFeatures = NDArray[np.float64]
"""The features of a cycle or of a window of cycles, with shape (phases, DETECTOR_FEATURE_COUNT)."""

MIN_MAINS_HZ = 42
MAX_MAINS_HZ = 68
MIN_RMS_VOLTS = 30

# The status codes of `find_next_cycle`.
CYCLE_INCOMPLETE = 0
CYCLE_COMPLETE = 1
CYCLE_INVALID = 2

_HYSTERESIS_V = -20
_HYSTERESIS_S = 0.001
"""A zero crossing counts only after the voltage has been below _HYSTERESIS_V for this long, which excludes spikes."""
_HOLDOFF_FRACTION = 0.6
"""Switching transients also cross zero, so the search skips this fraction of the shortest period after a crossing."""
_MAX_PERIOD_CHANGE = 0.05
"""A cycle is invalid if its period differs from the previous one by more than this fraction."""

_TAPS_PER_BLOCK = 8
_FRACTIONAL_DELAY_STEPS = 512
_KAISER_BETA = 6
_BASE_RATE_HZ = 6400
"""The sample rate at which the interpolation filter has one block of taps."""

_CYCLE_ANGLES = np.linspace(0, 2 * np.pi, POINTS_PER_CYCLE, endpoint=False)
_HARMONIC_WAVES = np.array([function(order * _CYCLE_ANGLES) for order in (1, 3) for function in (np.sin, np.cos)])
_FOURIER_BASIS = (np.sqrt(2) / POINTS_PER_CYCLE * _HARMONIC_WAVES).astype(np.float32)
"""The sine and cosine of the first and third harmonics, scaled so that a dot product gives an RMS value."""


def compute_filter_scale(rate_hz: ArrayLike) -> NDArray[np.int64]:
    """Return the factor by which the interpolation filter must be widened at `rate_hz` to prevent aliasing."""
    return np.maximum(np.rint(np.divide(rate_hz, _BASE_RATE_HZ)), 1).astype(np.int64)


def build_interpolation_filter(scale: int) -> SampleArray:
    """Return a Kaiser-windowed sinc filter, widened by `scale`, with shape (fractional delays, taps)."""
    half_width = _TAPS_PER_BLOCK // 2 * scale
    delays = np.linspace(0, 1, _FRACTIONAL_DELAY_STEPS + 1)
    distances = np.arange(1 - half_width, half_width + 1) - delays[:, None]
    window = np.i0(_KAISER_BETA * np.sqrt(1 - (distances / half_width) ** 2))
    taps = np.sinc(distances / scale) * window
    return (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)


def segment_cycles(samples: SampleArray, rate_hz: float) -> SampleArray:
    """Return the complete cycles of `samples`, with shape (cycles, channels, POINTS_PER_CYCLE).

    `samples` has shape (channels, n), and its first channel must be a voltage.
    """
    validate_sample_rate(rate_hz)
    taps = build_interpolation_filter(int(compute_filter_scale(rate_hz)))
    half_width = taps.shape[1] // 2
    streams = np.zeros(1, STREAM_STATE_DTYPE)
    streams["rate_hz"] = rate_hz
    streams["scan_position"] = half_width
    streams["search_start"] = half_width
    return _resample_all_cycles(streams, samples, taps)


@njit(cache=True, nogil=True)
def _resample_all_cycles(streams: StreamStates, samples: SampleArray, taps: SampleArray) -> SampleArray:
    stream = streams[0]
    max_cycle_count = int(samples.shape[1] / stream.rate_hz * MAX_MAINS_HZ) + 1
    cycles = np.empty((max_cycle_count, len(samples), POINTS_PER_CYCLE), np.float32)
    stop_sample = samples.shape[1] - taps.shape[1] // 2
    cycle_count = 0
    while True:
        status_code, start_sample, start_offset = find_next_cycle(stream, samples[0], 0, stop_sample)
        if status_code == CYCLE_INCOMPLETE:
            return cycles[:cycle_count]
        if status_code == CYCLE_COMPLETE:
            resample_cycle(samples, start_sample, start_offset, stream.period_samples, taps, cycles[cycle_count])
            cycle_count += 1


@jit_internal
def find_next_cycle(
    stream: StreamState, voltage: SampleArray, base_sample: int, stop_sample: int
) -> tuple[int, int, float]:
    """Search for the next rising zero crossing before `stop_sample`. `voltage[0]` is the sample `base_sample`.

    Return a CYCLE_ status code, the cycle's first sample, and the fraction of a sample by which the cycle starts before
    that sample. The last two, and the cycle's length in `stream.period_samples`, are valid only for CYCLE_COMPLETE.
    """
    min_low_count = int(stream.rate_hz * _HYSTERESIS_S)
    while True:
        start_sample = stream.search_start
        start_offset = stream.crossing_offset
        position = stream.scan_position
        low_count = stream.low_voltage_sample_count
        timeout_sample = start_sample + int(stream.rate_hz / MIN_MAINS_HZ) + 1
        if stream.is_locked:
            holdoff_end = start_sample + int(_HOLDOFF_FRACTION * stream.rate_hz / MAX_MAINS_HZ)
            position = max(position, min(holdoff_end, stop_sample))
        search_end = min(stop_sample, timeout_sample)
        while position < search_end and (low_count < min_low_count or voltage[position - base_sample] < 0):
            voltage_v = voltage[position - base_sample]
            low_count = low_count + (voltage_v < _HYSTERESIS_V) if voltage_v < 0 else 0
            position += 1
        stream.scan_position = position
        stream.low_voltage_sample_count = low_count
        if position >= timeout_sample:
            stream.search_start = position
            stream.is_locked = 0
            stream.low_voltage_sample_count = 0
            stream.period_samples = 0
            return CYCLE_INVALID, 0, 0.0
        if position >= search_end:
            return CYCLE_INCOMPLETE, 0, 0.0

        voltage_after_v = np.float64(voltage[position - base_sample])
        voltage_before_v = np.float64(voltage[position - base_sample - 1])
        stream.search_start = position
        stream.crossing_offset = voltage_after_v / (voltage_after_v - voltage_before_v)
        stream.low_voltage_sample_count = 0
        if not stream.is_locked:
            stream.is_locked = 1
            continue
        previous_period = stream.period_samples
        period = position - start_sample + start_offset - stream.crossing_offset
        is_too_short = period < stream.rate_hz / MAX_MAINS_HZ
        if is_too_short or (previous_period and abs(period / previous_period - 1) > _MAX_PERIOD_CHANGE):
            stream.period_samples = 0
            return CYCLE_INVALID, 0, 0.0
        stream.period_samples = period
        return CYCLE_COMPLETE, start_sample, start_offset


@jit_fastmath
def resample_cycle(
    samples: SampleArray, start_index: int, start_offset: float, period: float, taps: SampleArray, cycle: SampleArray
) -> None:
    """Interpolate `samples` (channels, n) into `cycle` (channels, POINTS_PER_CYCLE).

    The cycle begins `start_offset` samples before `start_index`, and is `period` samples long.
    """
    tap_count = taps.shape[1]
    for channel_index in range(0, len(samples), 2):
        for point_index in range(POINTS_PER_CYCLE):
            position = 1 - start_offset + point_index * period / POINTS_PER_CYCLE
            integer_position = int(position)
            delay_index = np.uint64((position - integer_position) * _FRACTIONAL_DELAY_STEPS + 0.5)
            first_index = np.uint64(start_index + integer_position - tap_count // 2)
            voltage_v = np.float32(0)
            current_a = np.float32(0)
            for block_index in range(tap_count // _TAPS_PER_BLOCK):
                # This loop has a constant length, so it compiles to one vector instruction.
                for block_offset in range(_TAPS_PER_BLOCK):
                    tap_index = np.uint64(block_index * _TAPS_PER_BLOCK + block_offset)
                    voltage_v += taps[delay_index, tap_index] * samples[channel_index, first_index + tap_index]
                    current_a += taps[delay_index, tap_index] * samples[channel_index + 1, first_index + tap_index]
            cycle[channel_index, point_index] = voltage_v
            cycle[channel_index + 1, point_index] = current_a


@jit_fastmath
def compute_detector_features(cycle: SampleArray, features: DetectorFeatures) -> float:
    """Write the features of `cycle` to `features`, and return its active power in watts, summed over the phases.

    The angle of each current harmonic is relative to the voltage of the same phase.
    """
    power_sum = np.float32(0)
    for phase_index in range(len(cycle) // 2):
        voltage_sin = np.float32(0)
        voltage_cos = np.float32(0)
        h1_sin = np.float32(0)
        h1_cos = np.float32(0)
        h3_sin = np.float32(0)
        h3_cos = np.float32(0)
        squared_voltage_sum = np.float32(0)
        for point_index in range(POINTS_PER_CYCLE):
            voltage_v = cycle[2 * phase_index, point_index]
            current_a = cycle[2 * phase_index + 1, point_index]
            voltage_sin += voltage_v * _FOURIER_BASIS[0, point_index]
            voltage_cos += voltage_v * _FOURIER_BASIS[1, point_index]
            h1_sin += current_a * _FOURIER_BASIS[0, point_index]
            h1_cos += current_a * _FOURIER_BASIS[1, point_index]
            h3_sin += current_a * _FOURIER_BASIS[2, point_index]
            h3_cos += current_a * _FOURIER_BASIS[3, point_index]
            squared_voltage_sum += voltage_v * voltage_v
            power_sum += voltage_v * current_a
        voltage_conjugate = complex(voltage_sin, -voltage_cos)
        h1_va = complex(h1_sin, h1_cos) * voltage_conjugate
        h3_va = complex(h3_sin, h3_cos) * voltage_conjugate * voltage_conjugate * voltage_conjugate
        h3_va /= max(voltage_sin * voltage_sin + voltage_cos * voltage_cos, 1)
        features[phase_index, ACTIVE_POWER_INDEX] = h1_va.real
        features[phase_index, REACTIVE_POWER_INDEX] = h1_va.imag
        features[phase_index, 2] = h3_va.real
        features[phase_index, 3] = h3_va.imag
        features[phase_index, RMS_VOLTAGE_INDEX] = np.sqrt(squared_voltage_sum / POINTS_PER_CYCLE)
    return float(power_sum) / POINTS_PER_CYCLE
