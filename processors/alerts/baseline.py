"""Update each home's baselines: its flat periods, its daily minimum power and its monthly mean power."""

import numpy as np
from numpy.typing import NDArray

from ...models.jit import jit_no_alloc, to_int64
from ..core.local_time import get_local_day
from .state import DAILY_MIN_COUNT, MONTHLY_MEAN_COUNT, AlertContext, Baseline, Observation

FLAT_TOLERANCE_W = 30
"""The mains power is flat while it varies by at most this much, which is less than a fridge compressor draws."""

_MAX_TRANSIENT_S = 180
_FLAT_LEVEL_TIME_CONSTANT_S = 600
_FLAT_DURATION_TIME_CONSTANT_S = 20 * 86_400
_MIN_FLAT_DRIFT_W_PER_S = 10 / 86_400
_RECENT_DAY_COUNT = 3
_MIN_BASELINE_DAYS = 7
_MIN_COMPLETE_MONTH_DAYS = 14


@jit_no_alloc
def update_flatness(baseline: Baseline, observation: Observation, is_after_gap: bool, has_fridge_alert: bool) -> None:
    """Extend or end the current flat period. `max_flat_s` and `min_flat_w` are frozen while `has_fridge_alert`."""
    end_s = observation.start_s + observation.length_s
    has_period_ended = is_after_gap
    deviation_w = observation.mean_w - baseline.flat_w
    if abs(deviation_w) <= FLAT_TOLERANCE_W:
        baseline.flat_w += deviation_w * observation.length_s / _FLAT_LEVEL_TIME_CONSTANT_S
        baseline.flat_end_s = end_s
    elif end_s - baseline.flat_end_s >= _MAX_TRANSIENT_S:
        has_period_ended = True

    baseline.observed_s = min(baseline.observed_s + observation.length_s, _FLAT_DURATION_TIME_CONSTANT_S)
    if not has_fridge_alert:
        baseline.max_flat_s *= 1 - observation.length_s / _FLAT_DURATION_TIME_CONSTANT_S
        if baseline.min_flat_w > 0:
            baseline.min_flat_w += _MIN_FLAT_DRIFT_W_PER_S * observation.length_s

    if has_period_ended:
        duration_s = 0 if is_after_gap else to_int64(baseline.flat_end_s) - to_int64(baseline.flat_start_s)
        if not has_fridge_alert and duration_s > _MAX_TRANSIENT_S and baseline.flat_w > FLAT_TOLERANCE_W:
            baseline.max_flat_s = max(baseline.max_flat_s, duration_s)
            baseline.min_flat_w = min(baseline.min_flat_w or np.inf, baseline.flat_w)
        baseline.flat_start_s = end_s
        baseline.flat_end_s = end_s
        baseline.flat_w = observation.mean_w


@jit_no_alloc
def update_daily_baseline(context: AlertContext, observation: Observation) -> None:
    """Add the day `observation` to the home's daily and monthly baselines, unless its day is `last_day` or earlier."""
    home_index = observation.home
    baseline = context.baselines[home_index]
    calendar = context.calendar
    local_day = get_local_day(calendar, to_int64(observation.zone), observation.start_s * 1000)
    if local_day <= baseline.last_day:
        return

    daily_min_w = context.daily_min_w
    _shift_history(daily_min_w, home_index, 1)
    daily_min_w[home_index, 0] = observation.min_w
    baseline.recent_min_w = observation.min_w
    for age in range(_RECENT_DAY_COUNT):
        baseline.recent_min_w = min(baseline.recent_min_w, daily_min_w[home_index, age])
    baseline.baseline_min_w = _compute_upper_quartile(daily_min_w, home_index)

    monthly_mean_w = context.monthly_mean_w
    elapsed_months = calendar.month[local_day] - calendar.month[baseline.last_day]
    if elapsed_months:
        if baseline.month_day_count < _MIN_COMPLETE_MONTH_DAYS:
            monthly_mean_w[home_index, 0] = 0
        _shift_history(monthly_mean_w, home_index, elapsed_months)
        baseline.month_day_count = 0
    baseline.last_day = local_day
    baseline.month_day_count += 1
    monthly_mean_w[home_index, 0] += (observation.mean_w - monthly_mean_w[home_index, 0]) / baseline.month_day_count
    baseline.month_mean_w = monthly_mean_w[home_index, 0] if baseline.month_day_count >= _MIN_BASELINE_DAYS else 0

    previous_month_w = monthly_mean_w[home_index, 1] or monthly_mean_w[home_index, 2]
    two_month_mean_w = (previous_month_w + monthly_mean_w[home_index, 2]) / 2
    previous_year_w = monthly_mean_w[home_index, MONTHLY_MEAN_COUNT - 1]
    baseline.baseline_month_mean_w = max(previous_month_w, two_month_mean_w, previous_year_w)


@jit_no_alloc
def _shift_history(history: NDArray[np.float32], home_index: int, step_count: int) -> None:
    """Shift row `home_index` of `history` to higher indices by `step_count`, and zero the first `step_count` values."""
    for age in range(history.shape[1] - 1, -1, -1):
        history[home_index, age] = history[home_index, age - step_count] if age >= step_count else 0


@jit_no_alloc
def _compute_upper_quartile(daily_min_w: NDArray[np.float32], home_index: int) -> float:
    """Return the upper quartile of the daily minima of `home_index`, excluding the newest _RECENT_DAY_COUNT.

    Return 0 if fewer than _MIN_BASELINE_DAYS of them are present. Ranking by counting avoids allocating a sorted copy.
    """
    quartile_w = 0.0
    for age in range(_RECENT_DAY_COUNT, DAILY_MIN_COUNT):
        valid_count = 0
        lower_count = 0
        for other_age in range(_RECENT_DAY_COUNT, DAILY_MIN_COUNT):
            if daily_min_w[home_index, other_age] > 0:
                valid_count += 1
                if daily_min_w[home_index, other_age] < daily_min_w[home_index, age]:
                    lower_count += 1
        if valid_count >= _MIN_BASELINE_DAYS and lower_count < 0.75 * valid_count:
            quartile_w = max(quartile_w, daily_min_w[home_index, age])
    return quartile_w
