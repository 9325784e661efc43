import numpy as np

from wattsift.models.power.ground_truth import ACTIVATION_RULES, compute_true_states


def test_pauses_are_merged_before_short_runs_are_dropped():
    # At 30 s per step, the dishwasher's maximum pause and minimum run duration are both 60 steps.
    power_w = np.repeat([50.0, 0.0, 50.0, 0.0, 50.0], [20, 60, 5, 61, 59])
    is_on = compute_true_states(power_w, ACTIVATION_RULES["dishwasher"], step_s=30)
    assert is_on.tolist() == [True] * 85 + [False] * 120
