"""The networks' input features: power differences that are independent of a home's base load.

The networks advance by one *frame*, which is as many steps as fit in 30 s. A short step therefore costs little more
than a long one, and dependencies over hours span few enough frames for an LSTM. Only operations that IEEE 754 rounds
exactly are used, so every machine computes the same bits.
"""

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

FLOOR_TIME_CONSTANTS_S = (2400.0, 300.0, 14400.0)
"""The time constant of each floor, which is a running minimum that falls immediately and rises exponentially."""

# The columns of a meter's feature state: the previous step's power, then one floor per time constant.
_PREVIOUS_POWER_COLUMN = 0
_FIRST_FLOOR_COLUMN = 1
_MEDIUM_FLOOR_COLUMN = 1
_FAST_FLOOR_COLUMN = 2
_SLOW_FLOOR_COLUMN = 3
FEATURE_STATE_SIZE = _FIRST_FLOOR_COLUMN + len(FLOOR_TIME_CONSTANTS_S)

LOG_ODDS_RANGE = 8.0
"""Live log-odds are clipped to plus or minus this value when they are stored for the backward model."""

_FEATURES_PER_SIGNAL = 3
_SIGNALS_PER_STEP = 2
_SIGNALS_PER_FRAME = 4

_MAX_SIGNAL_W = 12_000.0
_HEATER_SCALE_W = 1500
_MOTOR_SCALE_W = 500.0
_COMPRESSOR_SCALE_W = 60.0


@register_jitable
def get_feature_count(steps_per_frame: int) -> int:
    """Return the number of features per frame that `compute_features` produces."""
    return _FEATURES_PER_SIGNAL * (_SIGNALS_PER_STEP * steps_per_frame + _SIGNALS_PER_FRAME) + 1


@register_jitable
def get_backward_feature_count(steps_per_frame: int) -> int:
    """Return the number of features per frame that `compute_backward_features` produces."""
    return _FEATURES_PER_SIGNAL * _SIGNALS_PER_STEP * steps_per_frame


@njit(cache=True, inline="always")
def _encode_signal(signal_w: float, frame_features: NDArray[np.float32], signal_index: int) -> None:
    """Write `signal_w` to `frame_features` at three scales, which suit heaters, motors and compressors."""
    signal_w = min(max(signal_w, -_MAX_SIGNAL_W), _MAX_SIGNAL_W)
    offset = _FEATURES_PER_SIGNAL * signal_index
    frame_features[offset] = signal_w * (1 / _HEATER_SCALE_W)
    frame_features[offset + 1] = 2.0 * signal_w / (abs(signal_w) + _MOTOR_SCALE_W)
    frame_features[offset + 2] = 2.0 * signal_w / (abs(signal_w) + _COMPRESSOR_SCALE_W)


@njit(cache=True, nogil=True, error_model="numpy")
def compute_features(
    meter_indices: NDArray[np.int32],
    is_segment_start: NDArray[np.bool_],
    mean_w: NDArray[np.float32],
    end_w: NDArray[np.float32],
    frame_s: float,
    state: NDArray[np.float32],
) -> NDArray[np.float32]:
    """Return the live network's input as (frames, features). Meters may be interleaved, each in time order.

    `mean_w` is the mean power of each step as (frames, steps), and `end_w` is the power at the end of each frame.
    `is_segment_start` marks the frames that have no history. `state` has the shape (meters, FEATURE_STATE_SIZE or
    more), is indexed by `meter_indices`, and is updated in place.

    The last feature is the absolute power in kW, which only the paper's network reads.
    """
    frame_count, step_count = mean_w.shape
    features = np.empty((frame_count, get_feature_count(step_count)), np.float32)
    for frame_index in range(frame_count):
        meter_index = meter_indices[frame_index]
        frame_features = features[frame_index]
        sum_w = 0.0
        min_w = mean_w[frame_index, 0]
        if is_segment_start[frame_index]:
            state[meter_index, :FEATURE_STATE_SIZE] = mean_w[frame_index, 0]

        for step_index in range(step_count):
            step_w = mean_w[frame_index, step_index]
            signal_index = _SIGNALS_PER_FRAME + _SIGNALS_PER_STEP * step_index
            _encode_signal(step_w - state[meter_index, _PREVIOUS_POWER_COLUMN], frame_features, signal_index)
            _encode_signal(
                step_w - min(state[meter_index, _MEDIUM_FLOOR_COLUMN], step_w), frame_features, signal_index + 1
            )
            state[meter_index, _PREVIOUS_POWER_COLUMN] = step_w
            sum_w = sum_w + step_w
            min_w = min(min_w, step_w)

        for floor_index in range(len(FLOOR_TIME_CONSTANTS_S)):
            floor_w = state[meter_index, _FIRST_FLOOR_COLUMN + floor_index]
            raised_floor_w = floor_w + (min_w - floor_w) * frame_s / FLOOR_TIME_CONSTANTS_S[floor_index]
            state[meter_index, _FIRST_FLOOR_COLUMN + floor_index] = min(min_w, raised_floor_w)

        frame_mean_w = sum_w / step_count
        _encode_signal(end_w[frame_index] - state[meter_index, _PREVIOUS_POWER_COLUMN], frame_features, 0)
        _encode_signal(end_w[frame_index] - state[meter_index, _MEDIUM_FLOOR_COLUMN], frame_features, 1)
        _encode_signal(frame_mean_w - state[meter_index, _FAST_FLOOR_COLUMN], frame_features, 2)
        _encode_signal(frame_mean_w - state[meter_index, _SLOW_FLOOR_COLUMN], frame_features, 3)
        frame_features[-1] = frame_mean_w / 1000
    return features


@njit(cache=True, nogil=True, error_model="numpy")
def compute_backward_features(mean_w: NDArray[np.float32], frame_counts: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return the backward network's input as (frames, windows, features).

    `mean_w` has the shape (windows, frames, steps), with the newest frame first. `frame_counts` is the number of valid
    frames in each window. The remaining frames are padding, and their features are zero.
    """
    window_count, frames_per_window, step_count = mean_w.shape
    features = np.zeros((frames_per_window, window_count, get_backward_feature_count(step_count)), np.float32)
    for window_index in range(window_count):
        frame_count = frame_counts[window_index]
        min_w = mean_w[window_index, :frame_count].min()
        previous_w = mean_w[window_index, frame_count - 1, 0]
        for frame_index in range(frame_count - 1, -1, -1):
            frame_features = features[frame_index, window_index]
            for step_index in range(step_count):
                step_w = mean_w[window_index, frame_index, step_index]
                _encode_signal(step_w - previous_w, frame_features, _SIGNALS_PER_STEP * step_index)
                _encode_signal(step_w - min_w, frame_features, _SIGNALS_PER_STEP * step_index + 1)
                previous_w = step_w
    return features
