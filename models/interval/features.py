"""Features of one day's load profile that indicate the type of heating.

A heat pump's compressor runs at a constant power, in bursts, at all hours. Storage heaters charge in a few high-power
blocks that taper off, and direct heaters sum to many power levels. The features therefore describe power levels,
periodicity, bursts and the time of day.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..jit import jit_internal

FloatArray = NDArray[np.float64]

_QUANTILES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
_AUTOCORRELATION_LAGS = (1, 2, 3, 4, 6, 8)
_TIME_BLOCK_COUNT = 6
_NOISE_FLOOR_W = 50.0
"""An offset that keeps logarithms and ratios bounded when the load is near zero."""

# The feature vector is the log mean power, followed by the groups that start at these offsets.
_QUANTILE_OFFSET = 1
_AUTOCORRELATION_OFFSET = _QUANTILE_OFFSET + len(_QUANTILES)
_VARIATION_OFFSET = _AUTOCORRELATION_OFFSET + len(_AUTOCORRELATION_LAGS)
_BURST_OFFSET = _VARIATION_OFFSET + 5
_TIME_BLOCK_OFFSET = _BURST_OFFSET + 9
_TIME_BLOCK_STATISTICS_OFFSET = _TIME_BLOCK_OFFSET + _TIME_BLOCK_COUNT
FEATURE_COUNT = _TIME_BLOCK_STATISTICS_OFFSET + 3


@jit_internal
def compute_day_features(power_w: FloatArray, mean_w: float, features: FloatArray) -> None:
    """Write FEATURE_COUNT values to `features`.

    `power_w` is one day's mean power in at least 18 intervals of equal length, and `mean_w` is its mean.
    """
    sorted_w = np.empty(len(power_w))
    for index in range(len(power_w)):  # An insertion sort compiles much faster than numba's `np.sort`.
        insert_index = index
        while insert_index > 0 and sorted_w[insert_index - 1] > power_w[index]:
            sorted_w[insert_index] = sorted_w[insert_index - 1]
            insert_index -= 1
        sorted_w[insert_index] = power_w[index]
    last_index = len(power_w) - 1
    scale_w = mean_w + _NOISE_FLOOR_W
    features[0] = math.log(scale_w)
    for index in range(len(_QUANTILES)):
        quantile_w = sorted_w[int(_QUANTILES[index] * last_index + 0.5)]
        features[_QUANTILE_OFFSET + index] = math.log((quantile_w + _NOISE_FLOOR_W) / scale_w)
    low_w = sorted_w[last_index // 10]
    high_w = sorted_w[last_index - last_index // 6]
    _compute_periodicity_features(power_w, scale_w, features)
    _compute_burst_features(power_w, low_w, high_w, features)
    _compute_time_of_day_features(power_w, scale_w, features)


@jit_internal
def _compute_periodicity_features(power_w: FloatArray, scale_w: float, features: FloatArray) -> None:
    """Write the autocorrelations and the statistics of first differences to `features`.

    Most use the square root of `power_w`, so that one large load, such as a water heater, does not dominate the day.
    """
    sample_count = len(power_w)
    sqrt_power = np.empty(sample_count)
    mean_sqrt_power = 0.0
    for index in range(sample_count):
        sqrt_power[index] = math.sqrt(power_w[index])
        mean_sqrt_power += sqrt_power[index] / sample_count
    variance = 1.0  # Starting at 1 avoids a division by zero on a constant day.
    for index in range(sample_count):
        variance += (sqrt_power[index] - mean_sqrt_power) * (sqrt_power[index] - mean_sqrt_power) / sample_count

    min_autocorrelation = 1.0
    for lag_index in range(len(_AUTOCORRELATION_LAGS)):
        lag = _AUTOCORRELATION_LAGS[lag_index]
        product_sum = 0.0
        for index in range(lag, sample_count):
            product_sum += (sqrt_power[index] - mean_sqrt_power) * (sqrt_power[index - lag] - mean_sqrt_power)
        autocorrelation = product_sum / sample_count / variance
        features[_AUTOCORRELATION_OFFSET + lag_index] = autocorrelation
        if autocorrelation < min_autocorrelation:
            min_autocorrelation = autocorrelation

    mean_absolute_change_w = 0.0
    second_moment = 1.0
    third_moment = 0.0
    turning_point_fraction = 0.0
    for index in range(1, sample_count):
        difference = sqrt_power[index] - sqrt_power[index - 1]
        mean_absolute_change_w += abs(power_w[index] - power_w[index - 1]) / sample_count
        second_moment += difference * difference / sample_count
        third_moment += difference * difference * difference / sample_count
        if index > 1 and difference * (sqrt_power[index - 1] - sqrt_power[index - 2]) < 0:
            turning_point_fraction += 1 / sample_count
    skewness = third_moment / (second_moment * math.sqrt(second_moment))
    features[_VARIATION_OFFSET] = min_autocorrelation
    features[_VARIATION_OFFSET + 1] = math.log((mean_absolute_change_w + _NOISE_FLOOR_W) / scale_w)
    features[_VARIATION_OFFSET + 2] = skewness
    features[_VARIATION_OFFSET + 3] = turning_point_fraction
    features[_VARIATION_OFFSET + 4] = math.sqrt(variance / scale_w)


@jit_internal
def _compute_burst_features(power_w: FloatArray, low_w: float, high_w: float, features: FloatArray) -> None:
    """Write statistics of the on and off runs to `features`. The on threshold is midway from `low_w` to `high_w`."""
    sample_count = len(power_w)
    range_w = high_w - low_w + _NOISE_FLOOR_W
    threshold_w = low_w + range_w / 2
    crossing_count = 0.0
    mid_level_count = 0.0
    high_level_count = 0.0
    on_count = 0.0
    flat_on_count = 0.0
    flat_off_count = 0.0
    net_rising_count = 0.0  # A compressor's power rises during a run, as the water temperature increases.
    run_length = 1.0
    max_on_length = 1.0
    max_off_length = 1.0
    for index in range(1, sample_count):
        relative_level = (power_w[index] - low_w) / range_w
        relative_change = (power_w[index] - power_w[index - 1]) / range_w
        if 0.2 < relative_level < 0.7:
            mid_level_count += 1
        if 0.85 < relative_level < 1.15:
            high_level_count += 1
        is_on = power_w[index] > threshold_w
        was_on = power_w[index - 1] > threshold_w
        if is_on != was_on:
            crossing_count += 1
            run_length = 1.0
            continue
        run_length += 1
        if is_on:
            on_count += 1
            if run_length > max_on_length:
                max_on_length = run_length
            if abs(relative_change) < 0.1:
                flat_on_count += 1
                if relative_change > 0:
                    net_rising_count += 1
                elif relative_change < 0:
                    net_rising_count -= 1
        else:
            if run_length > max_off_length:
                max_off_length = run_length
            if abs(relative_change) < 0.05:
                flat_off_count += 1
    features[_BURST_OFFSET] = math.log((crossing_count + 1) / sample_count)
    features[_BURST_OFFSET + 1] = math.log(max_on_length / sample_count)
    features[_BURST_OFFSET + 2] = math.log(max_off_length / sample_count)
    features[_BURST_OFFSET + 3] = mid_level_count / sample_count
    features[_BURST_OFFSET + 4] = high_level_count / sample_count
    features[_BURST_OFFSET + 5] = flat_on_count / (on_count + 2)
    features[_BURST_OFFSET + 6] = flat_off_count / sample_count
    features[_BURST_OFFSET + 7] = net_rising_count / (flat_on_count + 2)
    features[_BURST_OFFSET + 8] = math.log(range_w)


@jit_internal
def _compute_time_of_day_features(power_w: FloatArray, scale_w: float, features: FloatArray) -> None:
    """Write the level of each of the day's _TIME_BLOCK_COUNT blocks, and statistics over the blocks, to `features`."""
    sample_count = len(power_w)
    min_activity = math.inf
    max_activity = -math.inf
    mean_square_level = 0.0
    for block_index in range(_TIME_BLOCK_COUNT):
        start_index = block_index * sample_count // _TIME_BLOCK_COUNT
        stop_index = (block_index + 1) * sample_count // _TIME_BLOCK_COUNT
        sum_w = power_w[start_index]
        absolute_change_sum_w = 0.0
        for index in range(start_index + 1, stop_index):
            sum_w += power_w[index]
            absolute_change_sum_w += abs(power_w[index] - power_w[index - 1])
        level = math.log((sum_w / (stop_index - start_index) + _NOISE_FLOOR_W) / scale_w)
        features[_TIME_BLOCK_OFFSET + block_index] = level
        mean_square_level += level * level / _TIME_BLOCK_COUNT
        activity = math.log((absolute_change_sum_w / (stop_index - start_index) + _NOISE_FLOOR_W) / scale_w)
        if activity < min_activity:
            min_activity = activity
        if activity > max_activity:
            max_activity = activity
    features[_TIME_BLOCK_STATISTICS_OFFSET] = min_activity
    features[_TIME_BLOCK_STATISTICS_OFFSET + 1] = max_activity
    features[_TIME_BLOCK_STATISTICS_OFFSET + 2] = math.sqrt(mean_square_level)
