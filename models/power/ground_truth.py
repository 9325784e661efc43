"""On/off labels from submetered power. The thresholds follow Kelly and Knottenbelt, Neural NILM (2015)."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

_STANDBY_PERCENTILE = 5
_MIN_MARGIN_ABOVE_STANDBY_W = 20


class ActivationRule(Struct, frozen=True):
    """An appliance is on while its power is at least `on_from_w`.

    Pauses of up to `longest_pause_s` count as on, and runs shorter than `shortest_run_s` count as off.
    """

    on_from_w: float
    shortest_run_s: float = 12
    longest_pause_s: float = 60


ACTIVATION_RULES = {
    "kettle": ActivationRule(on_from_w=1000, shortest_run_s=12, longest_pause_s=0),
    "fridge": ActivationRule(on_from_w=50, shortest_run_s=60, longest_pause_s=12),
    "microwave": ActivationRule(on_from_w=200, shortest_run_s=12, longest_pause_s=30),
    "dishwasher": ActivationRule(on_from_w=10, shortest_run_s=1800, longest_pause_s=1800),
    "washing_machine": ActivationRule(on_from_w=20, shortest_run_s=1800, longest_pause_s=160),
    "washer_dryer": ActivationRule(on_from_w=20, shortest_run_s=1800, longest_pause_s=160),
    "electric_shower": ActivationRule(on_from_w=2000, shortest_run_s=60, longest_pause_s=0),
}


def get_activation_rule(name: str, power_w: NDArray[np.floating]) -> ActivationRule:
    """Return the rule for the appliance `name` from ACTIVATION_RULES, or else estimate one from `power_w`.

    An estimated threshold is one fifth of the way from the standby power to the median active power.

    >>> get_activation_rule("pool_pump", np.array([5.0] * 90 + [1005.0] * 10)).on_from_w
    205
    """
    if name in ACTIVATION_RULES:
        return ACTIVATION_RULES[name]
    standby_w = np.nanpercentile(power_w, _STANDBY_PERCENTILE)
    active_w = power_w[power_w > standby_w + _MIN_MARGIN_ABOVE_STANDBY_W]
    rise_w = np.median(active_w) - standby_w if len(active_w) else 0
    threshold_w = standby_w + max(_MIN_MARGIN_ABOVE_STANDBY_W, rise_w / 5)
    return ActivationRule(on_from_w=round(float(threshold_w)))


def find_runs(power_w: NDArray[np.floating], rule: ActivationRule, step_s: float) -> NDArray[np.intp]:
    """Return the start and stop index of each run as (runs, 2). Pauses are merged before short runs are dropped.

    >>> find_runs(np.array([0, 900, 0, 900, 0, 0, 0.0]), ACTIVATION_RULES["microwave"], step_s=30).tolist()
    [[1, 4]]
    """
    edge_indices = np.flatnonzero(np.diff(power_w >= rule.on_from_w, prepend=False, append=False))
    pauses = edge_indices[1:-1].reshape(-1, 2)
    pause_durations_s = (pauses[:, 1] - pauses[:, 0]) * step_s
    long_pauses = pauses[pause_durations_s > rule.longest_pause_s]
    runs = np.concatenate([edge_indices[:1], long_pauses.ravel(), edge_indices[-1:]]).reshape(-1, 2)
    run_durations_s = (runs[:, 1] - runs[:, 0]) * step_s
    return runs[run_durations_s >= rule.shortest_run_s]


def compute_true_states(power_w: NDArray[np.floating], rule: ActivationRule, step_s: float) -> NDArray[np.bool_]:
    """Return whether `rule` labels the appliance as on at each step of `power_w`."""
    is_on = np.zeros(len(power_w), np.bool_)
    for start_index, stop_index in find_runs(power_w, rule, step_s):
        is_on[start_index:stop_index] = True
    return is_on
