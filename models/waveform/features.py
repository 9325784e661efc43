"""Feature extraction for the waveform classifiers.

A *cycle* is an array of shape (2, POINTS_PER_CYCLE). It holds the voltage in volts and the current in amperes over one
mains period, starting at the rising zero crossing of the voltage.
"""

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]

POINTS_PER_CYCLE = 128
IMAGE_SIZE = 32
FEATURE_COLUMNS = (
    "v_rms",
    "p_w",
    "q_var",
    "i_peak_a",
    "i_rms_a",
    "h1_peak_a",
    "h3_peak_a",
    "h5_peak_a",
    "h7_peak_a",
    "thd",
)
PQH_COLUMNS = ("p_w", "q_var", "h1_peak_a", "h3_peak_a", "h5_peak_a")
"""Active power, reactive power and harmonics: the inputs of the LSTM of Teng et al."""

_EPSILON = 1e-9
_TRAJECTORY_POINT_COUNT = 4 * POINTS_PER_CYCLE
_HARMONIC_RATIO_FLOOR = 0.003
"""Below this fraction of the fundamental, a harmonic depends more on the supply than on the load."""
_REACTIVE_POWER_SCALE_VAR = 10


def compute_cycle_features(cycles: FloatArray) -> FloatArray:
    """Return the (n, FEATURE_COLUMNS) features of (n, 2, points) `cycles`, as PLAID's feature table defines them.

    With phi as the angle between the fundamentals, `p_w` is Vrms Irms cos(phi), which differs from mean(v i).
    `q_var` is Vrms Irms sin(phi), which is positive if the current lags. `thd` covers every frequency bin except the
    fundamental.

    >>> angle = np.linspace(0, 2 * np.pi, POINTS_PER_CYCLE, endpoint=False)
    >>> cycle = np.sqrt(2) * np.array([230 * np.sin(angle), 2 * np.sin(angle - np.pi / 3)])
    >>> compute_cycle_features(cycle[None])[0, :3].round()
    array([230., 230., 398.])
    """
    v_rms, i_rms = np.sqrt(np.square(cycles).mean(axis=2)).T
    voltage_spectrum, current_spectrum = np.fft.rfft(cycles).swapaxes(0, 1) * (2 / cycles.shape[2])
    phase_angle = np.angle(voltage_spectrum[:, 1] * current_spectrum[:, 1].conj())
    amplitudes = np.abs(current_spectrum)
    distortion = np.sqrt(np.square(np.delete(amplitudes, 1, axis=1)).sum(axis=1))
    thd = distortion / np.maximum(amplitudes[:, 1], _EPSILON)
    apparent_power = v_rms * i_rms
    p_w = apparent_power * np.cos(phase_angle)
    q_var = apparent_power * np.sin(phase_angle)
    i_peak = np.abs(cycles[:, 1]).max(axis=1)
    odd_harmonics = amplitudes[:, 1:8:2]
    return np.column_stack([v_rms, p_w, q_var, i_peak, i_rms, odd_harmonics, thd])


def compute_ratio_features(features: FloatArray) -> FloatArray:
    """Return features of magnitude and shape that are independent of the mains voltage, for each row of `features`."""
    v_rms, p_w, q_var, i_peak, i_rms, h1, h3, h5, h7, thd = features.T
    h1 = np.maximum(h1, _EPSILON)
    other_harmonics = np.sqrt(np.maximum((thd * h1) ** 2 - h3**2 - h5**2 - h7**2, 0))
    harmonic_ratios = np.column_stack([h3, h5, h7, other_harmonics, thd * h1]) / h1[:, None]
    log_harmonic_ratios = np.log(harmonic_ratios + _HARMONIC_RATIO_FLOOR)
    log_crest_factor = np.log(np.maximum(i_peak / np.maximum(i_rms, _EPSILON), 1))
    return np.column_stack(
        [
            np.log1p(v_rms * i_rms),
            np.arctan2(q_var, p_w),
            np.arcsinh(q_var / _REACTIVE_POWER_SCALE_VAR),
            log_crest_factor,
            log_harmonic_ratios,
            log_harmonic_ratios[:, 1:3] - log_harmonic_ratios[:, :2],
        ]
    )


def compute_magnitude_features(features: FloatArray) -> FloatArray:
    """Return the ratio features, followed by `p_w`, `q_var`, every current feature in VA, and `thd`."""
    v_rms = features[:, :1]
    powers = features[:, 1:3]
    currents = features[:, 3:9]
    thd = features[:, 9]
    return np.column_stack([compute_ratio_features(features), powers, currents * v_rms, thd])


def render_trajectory_images(cycles: FloatArray) -> NDArray[np.float32]:
    """Return the binary V-I trajectory image of each cycle, with shape (n, 1, IMAGE_SIZE, IMAGE_SIZE).

    The row of a pixel is the current and its column is the voltage. A pixel is 1 if the trajectory passes through it.
    """
    point_count = cycles.shape[2]
    positions = np.arange(_TRAJECTORY_POINT_COUNT) * point_count / _TRAJECTORY_POINT_COUNT
    integer_positions, fractions = np.divmod(positions, 1)
    left_indices = integer_positions.astype(int)
    right_indices = (left_indices + 1) % point_count
    trajectories = cycles[..., left_indices] * (1 - fractions) + cycles[..., right_indices] * fractions
    trajectories -= trajectories.min(axis=2, keepdims=True)
    trajectories *= IMAGE_SIZE / np.maximum(trajectories.max(axis=2, keepdims=True), _EPSILON)
    column_indices, row_indices = np.minimum(trajectories.astype(int), IMAGE_SIZE - 1).swapaxes(0, 1)
    images = np.zeros((len(cycles), 1, IMAGE_SIZE, IMAGE_SIZE), np.float32)
    images[np.arange(len(cycles))[:, None], 0, row_indices, column_indices] = 1
    return images


def align_cycle_phase(cycles: FloatArray) -> FloatArray:
    """Shift each of the (..., 2, points) `cycles` in time so that the fundamental of its voltage is a sine.

    Aligned cycles can be subtracted from each other.
    """
    spectra = np.fft.rfft(cycles)
    phase_lead = np.angle(spectra[..., :1, 1:2] * 1j)
    rotation = np.exp(-1j * phase_lead * np.arange(spectra.shape[-1]))
    return np.fft.irfft(spectra * rotation, cycles.shape[-1])
