"""Data augmentation that simulates appliance variants, other meters, and the noise of background subtraction."""

import math

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ..examples import WaveformExamples
from ..features import FEATURE_COLUMNS, POINTS_PER_CYCLE, FloatArray

_LOG_NOISE_RANGE_VA = (math.log(0.005), math.log(1.0))

_PHASE_STD_RAD = 0.03
_LOG_HARMONIC_GAIN_STD = 0.3
_LOG_GAIN_STD = 0.2
_COMPONENT_NOISE_STD = 0.7
_LOG_CREST_FACTOR_STD = 0.01

_LOG_BANDWIDTH_RANGE = (np.log(16), np.log(128))
"""The range of the simulated meter's cutoff frequency, as a harmonic order."""
_TIME_SHIFT_STD_RAD = 0.05
_SPECTRUM_NOISE_STD = 0.4
_VOLTAGE_LIMIT_RANGE = (0.95, 1.05)
"""The range of the level at which the voltage is flat-topped, relative to its peak."""
_PLUG_REVERSAL_PROBABILITY = 0.5


class BalancedSampler:
    """Samples every class with equal probability.

    Within a class, the total weight of a device grows only with the square root of its example count, so a device with
    many recordings does not dominate its class.
    """

    def __init__(self, examples: WaveformExamples, rng: Generator) -> None:
        _, class_indices = np.unique(examples.labels, return_inverse=True)
        _, device_indices = np.unique(examples.labels + examples.house_ids, return_inverse=True)
        weights = np.bincount(device_indices)[device_indices] ** -0.5
        weights /= np.bincount(class_indices, weights)[class_indices]
        self._probabilities = weights / weights.sum()
        self._rng = rng

    def sample_indices(self, sample_count: int) -> NDArray[np.int64]:
        return self._rng.choice(len(self._probabilities), sample_count, p=self._probabilities)


def augment_features(features: FloatArray, rng: Generator) -> FloatArray:
    """Return a random variant of each row of `features`, whose FEATURE_COLUMNS remain consistent with each other."""
    v_rms, p_w, q_var, i_peak, i_rms, *_, thd = features.T
    row_count = len(features)
    harmonics = features[:, FEATURE_COLUMNS.index("h1_peak_a") : -1]
    squared_distortion = (thd * harmonics[:, 0]) ** 2
    other_harmonics = np.sqrt(np.maximum(squared_distortion - np.square(harmonics[:, 1:]).sum(axis=1), 0))

    # The five current components are the harmonics 1, 3, 5 and 7, and the combination of all others.
    components = np.column_stack([harmonics, other_harmonics]).astype(complex)
    components[:, 0] *= np.exp(1j * (np.arctan2(q_var, p_w) + rng.normal(0, _PHASE_STD_RAD, row_count)))
    components[:, 1:] *= np.exp(rng.normal(0, _LOG_HARMONIC_GAIN_STD, (row_count, 4)))
    gain = np.exp(rng.normal(0, _LOG_GAIN_STD, row_count))
    noise_a = np.exp(rng.uniform(*_LOG_NOISE_RANGE_VA, row_count)) / v_rms
    noise = _sample_complex_noise(rng, _COMPONENT_NOISE_STD, components.shape)
    components = components * gain[:, None] + noise_a[:, None] * noise

    amplitudes = np.abs(components)
    amplitudes[:, 4] = np.hypot(amplitudes[:, 4], noise_a)
    new_i_rms = np.sqrt(np.square(amplitudes).sum(axis=1) / 2)
    crest_factor = i_peak / i_rms * np.exp(rng.normal(0, _LOG_CREST_FACTOR_STD, row_count))
    new_i_peak = crest_factor * new_i_rms + noise_a * rng.uniform(0, 1, row_count)
    new_thd = np.sqrt(np.square(amplitudes[:, 1:]).sum(axis=1)) / amplitudes[:, 0]
    power = v_rms * new_i_rms * np.exp(1j * np.angle(components[:, 0]))
    return np.column_stack([v_rms, power.real, power.imag, new_i_peak, new_i_rms, amplitudes[:, :4], new_thd])


def augment_cycles(cycles: FloatArray, rng: Generator) -> FloatArray:
    """Return a random variant of each of the `cycles`.

    The current is shifted in time, low-pass filtered and made noisy. The voltage may be flat-topped, and the polarity
    of the plug may be reversed.
    """
    cycle_count = len(cycles)
    orders = np.arange(POINTS_PER_CYCLE // 2 + 1)
    spectra = np.fft.rfft(cycles)

    bandwidth = np.exp(rng.uniform(*_LOG_BANDWIDTH_RANGE, (cycle_count, 1)))
    time_shift = rng.normal(0, _TIME_SHIFT_STD_RAD, (cycle_count, 1))
    spectra[:, 1] *= np.exp(1j * orders * time_shift) / (1 + (orders / bandwidth) ** 4)

    noise_a = np.exp(rng.uniform(*_LOG_NOISE_RANGE_VA, (cycle_count, 1))) / cycles[:, 0].std(axis=1, keepdims=True)
    noise = _sample_complex_noise(rng, _SPECTRUM_NOISE_STD, (cycle_count, len(orders))) / np.sqrt(orders + 1)
    spectra[:, 1] += POINTS_PER_CYCLE / 2 * noise_a * noise
    augmented_cycles = np.fft.irfft(spectra)

    peak_voltage = np.abs(augmented_cycles[:, 0]).max(axis=1, keepdims=True)
    voltage_limit = peak_voltage * rng.uniform(*_VOLTAGE_LIMIT_RANGE, (cycle_count, 1))
    augmented_cycles[:, 0] = augmented_cycles[:, 0].clip(-voltage_limit, voltage_limit)

    keeps_polarity = rng.random((cycle_count, 1, 1)) < 1 - _PLUG_REVERSAL_PROBABILITY
    return np.where(keeps_polarity, augmented_cycles, -np.roll(augmented_cycles, POINTS_PER_CYCLE // 2, axis=2))


def _sample_complex_noise(rng: Generator, std: float, shape: tuple[int, ...]) -> NDArray[np.complex128]:
    """Return Gaussian noise whose real and imaginary parts each have the standard deviation `std`."""
    return rng.normal(0, std, (*shape, 2)).view(complex)[..., 0]
