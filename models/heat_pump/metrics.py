"""Accuracy metrics of a heat pump model."""

import numpy as np
from numpy.typing import NDArray

from ..interval.features import FloatArray


def compute_roc_auc(probabilities: FloatArray, has_heat_pump: NDArray[np.bool_]) -> float:
    """Return the area under the ROC curve. A NaN in `probabilities` counts as 0.5, and a tie counts as half correct."""
    probabilities = np.nan_to_num(probabilities, nan=0.5)
    positive_probabilities = probabilities[has_heat_pump]
    sorted_negative_probabilities = np.sort(probabilities[~has_heat_pump])
    lower_counts = np.searchsorted(sorted_negative_probabilities, positive_probabilities, "left")
    lower_or_equal_counts = np.searchsorted(sorted_negative_probabilities, positive_probabilities, "right")
    return float((lower_counts + lower_or_equal_counts).mean() / 2 / len(sorted_negative_probabilities))
