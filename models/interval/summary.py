"""A fixed-size summary of a meter's history: the weighted mean of its daily features."""

import math

import numpy as np
from numpy.typing import NDArray

from ..jit import jit_internal
from .features import FEATURE_COUNT, FloatArray, compute_day_features

SUMMARY_STEPS_S = (900, 1800, 3600)
"""A day is resampled to the shortest of these steps that is at least its reading interval."""

# The layout of a summary: the day count, the total weight, each step's fraction of that weight, and the feature means.
DAY_COUNT_INDEX = 0
_TOTAL_WEIGHT_INDEX = 1
STEP_FRACTIONS_OFFSET = 2
FEATURE_MEANS_OFFSET = STEP_FRACTIONS_OFFSET + len(SUMMARY_STEPS_S)
SUMMARY_SIZE = FEATURE_MEANS_OFFSET + FEATURE_COUNT

_DAY_S = 86_400
_MIN_COVERED_S = 0.75 * _DAY_S
_MAX_COVERED_S = 1.25 * _DAY_S
_DAILY_DECAY_FACTOR = 0.5 ** (1 / 365)
_MIN_OCCUPIED_POWER_W = 20.0
_FULL_WEIGHT_POWER_W = 4000.0


@jit_internal
def add_day_to_summary(summary: NDArray[np.float32], power_w: FloatArray, interval_s: int) -> None:
    """Update `summary` in place with `power_w`, one local day's mean imported power per `interval_s`.

    Days must be added in time order, and a new meter's summary is all zeros. A day's weight grows with its energy, so
    winter outweighs summer without a calendar, and decays with a half-life of one year. A day is ignored if
    `interval_s` exceeds an hour, if `power_w` is incomplete, or if the mean power is below _MIN_OCCUPIED_POWER_W.
    """
    covered_s = len(power_w) * interval_s
    if interval_s > SUMMARY_STEPS_S[-1] or not _MIN_COVERED_S <= covered_s <= _MAX_COVERED_S:
        return
    step_index = 0
    while SUMMARY_STEPS_S[step_index] < interval_s:
        step_index += 1
    resampled_w = resample_power(power_w, interval_s, SUMMARY_STEPS_S[step_index])
    mean_w = 0.0
    for index in range(len(resampled_w)):
        mean_w += resampled_w[index] / len(resampled_w)
    if not _MIN_OCCUPIED_POWER_W <= mean_w < math.inf:
        return
    features = np.empty(FEATURE_COUNT)
    compute_day_features(resampled_w, mean_w, features)

    # The weight is capped, so that one erroneous reading can't outweigh years of data.
    relative_power = mean_w / _FULL_WEIGHT_POWER_W if mean_w < _FULL_WEIGHT_POWER_W else 1.0
    weight = relative_power * math.sqrt(relative_power)
    total_weight = summary[_TOTAL_WEIGHT_INDEX] * _DAILY_DECAY_FACTOR + weight
    summary[DAY_COUNT_INDEX] += 1
    summary[_TOTAL_WEIGHT_INDEX] = total_weight
    for index in range(len(SUMMARY_STEPS_S)):
        step_indicator = 1.0 if index == step_index else 0.0
        deviation = step_indicator - summary[STEP_FRACTIONS_OFFSET + index]
        summary[STEP_FRACTIONS_OFFSET + index] += deviation * weight / total_weight
    for index in range(FEATURE_COUNT):
        deviation = features[index] - summary[FEATURE_MEANS_OFFSET + index]
        summary[FEATURE_MEANS_OFFSET + index] += deviation * weight / total_weight


@jit_internal
def resample_power(power_w: FloatArray, interval_s: int, step_s: int) -> FloatArray:
    """Resample `power_w` from `interval_s` to `step_s` by the time-weighted mean. Negative power counts as zero."""
    resampled_w = np.empty(len(power_w) * interval_s // step_s)
    for step_index in range(len(resampled_w)):
        time_s = step_index * step_s
        step_end_s = (step_index + 1) * step_s
        energy_j = 0.0
        while time_s < step_end_s:
            interval_index = time_s // interval_s
            interval_end_s = (interval_index + 1) * interval_s
            overlap_end_s = interval_end_s if interval_end_s < step_end_s else step_end_s
            if not power_w[interval_index] <= 0:  # Unlike `> 0`, this propagates NaN, so the caller ignores the day.
                energy_j += power_w[interval_index] * (overlap_end_s - time_s)
            time_s = overlap_end_s
        resampled_w[step_index] = energy_j / step_s
    return resampled_w
