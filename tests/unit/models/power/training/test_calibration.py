import numpy as np
import pytest

from wattsift.models.power.training.calibration import fit_platt_scaling

SAMPLE_COUNT = 20_000


def to_probabilities(log_odds):
    return 1 / (1 + np.exp(-log_odds))


def test_platt_scaling_recovers_the_true_slope_and_offset():
    rng = np.random.default_rng(0)
    log_odds = rng.normal(0, 2, SAMPLE_COUNT)
    is_correct = rng.random(SAMPLE_COUNT) < to_probabilities(0.5 * log_odds - 1)
    scaling = fit_platt_scaling(to_probabilities(log_odds), is_correct.astype(float), np.ones(SAMPLE_COUNT))
    assert scaling == pytest.approx((0.5, -1), abs=0.05)
