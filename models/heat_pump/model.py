"""Predict the probability of a heat pump from a meter's summary."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..interval.features import FEATURE_COUNT, FloatArray
from ..interval.summary import DAY_COUNT_INDEX, FEATURE_MEANS_OFFSET, STEP_FRACTIONS_OFFSET, SUMMARY_STEPS_S
from ..jit import jit_internal
from .bundle import SHIPPED_BUNDLE_DIRECTORY, read_bundle

MIN_DAY_COUNT = 7
_WEIGHT_ROW_SIZE = 1 + FEATURE_COUNT
"""The flattened weights consist of rows of a scalar and a vector: the bias and scales, or a gain and its centre."""


class HeatPumpModel:
    """A loaded heat pump bundle."""

    def __init__(self, folder: str | Path | None = None) -> None:
        """Load the bundle in the directory `folder`. The default is the shipped bundle."""
        self.manifest = read_bundle(folder or SHIPPED_BUNDLE_DIRECTORY)
        self.id = self.manifest.id
        self.weights = self.manifest.flatten_weights()


@jit_internal
def predict_probability(summary: NDArray[np.float32], weights: FloatArray) -> float:
    """Return the probability of a heat pump, or NaN if `summary` has fewer than MIN_DAY_COUNT days.

    If the meter's interval has changed, the networks' log-odds are weighted by the step fractions in `summary`.
    """
    if summary[DAY_COUNT_INDEX] < MIN_DAY_COUNT:
        return math.nan
    network_size = len(weights) // len(SUMMARY_STEPS_S)
    log_odds = 0.0
    for step_index in range(len(SUMMARY_STEPS_S)):
        step_fraction = summary[STEP_FRACTIONS_OFFSET + step_index]
        if step_fraction > 0:
            network_start = step_index * network_size
            log_odds += step_fraction * _compute_log_odds(summary, weights, network_start, network_start + network_size)
    return 0.5 + 0.5 * math.tanh(log_odds / 2)  # This form of the logistic function can't overflow.


@jit_internal
def _compute_log_odds(summary: NDArray[np.float32], weights: FloatArray, start_index: int, stop_index: int) -> float:
    """Evaluate the radial basis network in `weights[start:stop]` on the feature means of `summary`."""
    log_odds = weights[start_index]
    for gain_index in range(start_index + _WEIGHT_ROW_SIZE, stop_index, _WEIGHT_ROW_SIZE):
        squared_distance = 0.0
        for feature_index in range(FEATURE_COUNT):
            scaled_feature = weights[start_index + 1 + feature_index] * summary[FEATURE_MEANS_OFFSET + feature_index]
            difference = scaled_feature - weights[gain_index + 1 + feature_index]
            squared_distance += difference * difference
        log_odds += weights[gain_index] * math.exp(-squared_distance)
    return log_odds
