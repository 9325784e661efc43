"""Distinguish a channel that saturates its analog-to-digital converter from a signal with naturally flat peaks."""

import numpy as np

from ...models.jit import jit_internal
from .cycles import SampleArray
from .state import ClipLevel

_MAGNITUDE_MASK = 0x7FFFFFFF
"""Clears the sign bit of a float32."""
_LONG_PLATEAU_MIN_DROP = 16
"""The signal must fall by more than this many quantization steps after a long plateau."""
_SHORT_PLATEAU_MIN_DROP = 64
"""The signal must fall by more than this many quantization steps after a short plateau."""
_SHORT_PLATEAU_SAMPLES = 2
_MIN_LONG_PLATEAU_SAMPLES = 3
_LONG_PLATEAU_CYCLE_DIVISOR = 32
"""A long plateau lasts at least the length of a cycle divided by this number."""
_ROUNDING_ERROR_FRACTION = 1e-5


@jit_internal
def is_clipped(clip_level: ClipLevel, samples: SampleArray) -> bool:
    """Return whether the raw `samples` of one cycle are clipped, and update the channel's `clip_level`.

    A clip level is confirmed when two cycles have an abrupt plateau at the same level, and no cycle between them
    exceeds it. After that, every cycle that reaches the level is clipped.
    """
    # Float magnitudes sort in the same order as their bit patterns, and integer loops vectorize.
    sample_bits = samples.view(np.int32)
    peak_bits = np.int32(0)
    peak_count = 0
    checksum = 0
    for sample_index in range(len(sample_bits)):
        peak_bits = max(peak_bits, np.int32(sample_bits[sample_index] & _MAGNITUDE_MASK))
    for sample_index in range(len(sample_bits)):
        peak_count += np.int32(sample_bits[sample_index] & _MAGNITUDE_MASK) == peak_bits
        checksum += sample_bits[sample_index] & _MAGNITUDE_MASK
    if peak_bits > clip_level.magnitude_bits:
        clip_level.magnitude_bits = 0
        clip_level.is_confirmed = 0
    if peak_bits == clip_level.magnitude_bits and clip_level.is_confirmed:
        return True
    # Two equal samples can also straddle a smooth peak. That recurs at the same level only if the signal repeats
    # exactly, so such a signal needs a long plateau.
    repeats_exactly = abs(checksum - clip_level.checksum) < len(sample_bits)
    clip_level.checksum = checksum
    if peak_count < _SHORT_PLATEAU_SAMPLES or not peak_bits or not _has_plateau(samples, repeats_exactly):
        return False
    clip_level.is_confirmed = peak_bits == clip_level.magnitude_bits
    clip_level.magnitude_bits = peak_bits
    return clip_level.is_confirmed > 0


@jit_internal
def _has_plateau(samples: SampleArray, require_long_plateau: bool) -> bool:
    """Return whether consecutive `samples` are at the peak magnitude, and are followed by an abrupt drop."""
    sample_count = len(samples)
    peak = np.float32(0)
    for sample_index in range(sample_count):
        peak = max(peak, abs(samples[sample_index]))
    long_plateau_length = max(_MIN_LONG_PLATEAU_SAMPLES, sample_count // _LONG_PLATEAU_CYCLE_DIVISOR)
    min_plateau_length = long_plateau_length if require_long_plateau else _SHORT_PLATEAU_SAMPLES
    plateau_length = 0
    quantization_step = np.float32(0)
    for sample_index in range(sample_count - 1):
        plateau_length = plateau_length + 1 if abs(samples[sample_index]) == peak else 0
        if plateau_length >= min_plateau_length and abs(samples[sample_index + 1]) < peak:
            quantization_step = quantization_step or _estimate_quantization_step(samples, peak)
            is_long = plateau_length >= long_plateau_length
            lookahead = long_plateau_length // 2 if is_long else 1
            drop = peak - abs(samples[min(sample_index + 1 + lookahead, sample_count - 1)])
            if drop > (_LONG_PLATEAU_MIN_DROP if is_long else _SHORT_PLATEAU_MIN_DROP) * quantization_step:
                return True
    return False


@jit_internal
def _estimate_quantization_step(samples: SampleArray, peak: np.float32) -> np.float32:
    """Return the smallest nonzero second difference of `samples`, as an estimate of the ADC's quantization step."""
    min_difference = peak
    for sample_index in range(len(samples) - 2):
        second_difference = np.float32(
            abs(samples[sample_index] - 2 * samples[sample_index + 1] + samples[sample_index + 2])
        )
        if second_difference > _ROUNDING_ERROR_FRACTION * peak:
            min_difference = min(min_difference, second_difference)
    return min_difference
