"""Python entry points to the compiled inference functions, for training and evaluation on complete load histories."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..interval.features import FloatArray
from ..interval.summary import SUMMARY_SIZE, add_day_to_summary, resample_power
from .model import predict_probability


class DailyLoad(NamedTuple):
    """The load of one local day."""

    power_w: FloatArray
    """The mean power in each interval."""
    interval_s: int


HomeLoadHistory = Sequence[DailyLoad]


def summarise_home(home: HomeLoadHistory, step_s: int = 0) -> NDArray[np.float32]:
    """Return the summary of all days of `home`. Days with a shorter interval are resampled to `step_s`."""
    summary = np.zeros(SUMMARY_SIZE, np.float32)
    for power_w, interval_s in home:
        _add_resampled_day(summary, power_w, interval_s, max(step_s, interval_s))
    return summary


def predict_probabilities(summaries: Sequence[NDArray[np.float32]], weights: FloatArray) -> FloatArray:
    """Return `predict_probability` of each of `summaries`."""
    return np.array([_call_predict_probability(summary, weights) for summary in summaries])


# These two kernels are not cached, because numba would not detect a change in the other modules that they call.
@njit
def _add_resampled_day(summary: NDArray[np.float32], power_w: FloatArray, interval_s: int, step_s: int) -> None:
    add_day_to_summary(summary, resample_power(power_w, interval_s, step_s), step_s)


@njit
def _call_predict_probability(summary: NDArray[np.float32], weights: FloatArray) -> float:
    return predict_probability(summary, weights)
