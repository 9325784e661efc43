"""The prior covariance of log sales per day under each member of the structural ensemble."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from .series import FloatArray


class MemberHyperparameters(NamedTuple):
    """The standard deviations, in log sales, in which the members of the ensemble differ."""

    level_std: float
    """The monthly step of the random-walk level."""
    trend_std: float
    """The monthly slope of the long-term trend."""
    season_std: float
    """The annual step of the seasonal pattern."""


ENSEMBLE_MEMBERS = [
    MemberHyperparameters(level_std, trend_std, season_std)
    for level_std, trend_std, season_std in product((0.003, 0.007), (0.0004, 0.0015), (0.003, 0.008))
]
REFERENCE_MEMBER = MemberHyperparameters(level_std=0.005, trend_std=0.001, season_std=0.005)
"""An intermediate model that is not in the ensemble. It detects outliers and level shifts for all members."""

# All members share these parameters. Standard deviations are in log sales, and decay factors are per month.
_DAMPED_SLOPE_STD = 0.0005
_DAMPED_SLOPE_DECAY = 0.92
_TRANSIENT_STD = 0.006
_TRANSIENT_DECAY = 0.75
_WHITE_NOISE_STD = 0.007
_BILLING_NOISE_STD = 0.003
_INITIAL_SEASON_STD = 0.15
_SEASON_DRIFT_SHARPNESS = 8
"""The decay rate of the periodic kernel that correlates the drift of nearby calendar months."""
_INDEPENDENT_DRIFT_RATIO = 0.16
"""The variance of a calendar month's independent drift, relative to that of the correlated drift."""


class ComponentCovariances(NamedTuple):
    """Covariance matrices of shape (months, months), over the history and the horizon."""

    level: FloatArray
    """The sum of all non-seasonal terms: level, slopes, transient deviations and noise."""
    season: FloatArray


@lru_cache(maxsize=16)
def compute_member_covariances(history_length: int, horizon: int) -> dict[MemberHyperparameters, ComponentCovariances]:
    """Return the covariances of REFERENCE_MEMBER and ENSEMBLE_MEMBERS. The result is cached, so it is read-only."""
    month_offsets = np.arange(history_length + horizon)
    # A stationary kernel is computed as a vector over `month_offsets`, and indexing it with `lags` gives its matrix.
    lags = np.abs(month_offsets[:, None] - month_offsets)
    random_walk = np.minimum.outer(month_offsets, month_offsets)
    last_row_index = history_length - 1
    months_since_history_end = month_offsets - last_row_index
    linear_trend = np.outer(months_since_history_end, months_since_history_end)

    # The integral of an AR(1) slope, measured from the last month of the history.
    damped_slope = (_DAMPED_SLOPE_DECAY**month_offsets)[lags].cumsum(axis=0).cumsum(axis=1)
    damped_slope += (
        damped_slope[last_row_index, last_row_index]
        - damped_slope[last_row_index]
        - damped_slope[:, last_row_index, None]
    )
    noise_kernel = np.zeros(len(month_offsets))
    noise_kernel[0] = _WHITE_NOISE_STD**2 + _BILLING_NOISE_STD**2 * 2
    # Meters that are read a day early move sales into the next month, so adjacent errors are negatively correlated.
    noise_kernel[1] = -(_BILLING_NOISE_STD**2)
    transient_kernel = _TRANSIENT_STD**2 * _TRANSIENT_DECAY**month_offsets
    # The constant 1 is the prior variance of the intercept.
    base_level = 1 + _DAMPED_SLOPE_STD**2 * damped_slope + (transient_kernel + noise_kernel)[lags]

    # Both seasonal kernels are centred, so that the seasonal pattern sums to zero over a year.
    same_month_kernel = np.where(month_offsets % 12 == 0, 1, 0) - 1 / 12
    nearby_month_kernel = np.exp(-_SEASON_DRIFT_SHARPNESS * np.sin(np.pi * month_offsets / 12) ** 2)
    initial_season = (_INITIAL_SEASON_STD**2 * same_month_kernel)[lags]
    drift_kernel = nearby_month_kernel - nearby_month_kernel[:12].mean() + _INDEPENDENT_DRIFT_RATIO * same_month_kernel
    season_drift = drift_kernel[lags] * random_walk / 12

    return {
        member: ComponentCovariances(
            level=base_level + member.level_std**2 * random_walk + member.trend_std**2 * linear_trend,
            season=initial_season + member.season_std**2 * season_drift,
        )
        for member in (REFERENCE_MEMBER, *ENSEMBLE_MEMBERS)
    }
