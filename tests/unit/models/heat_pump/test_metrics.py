import numpy as np

from wattsift.models.heat_pump.metrics import compute_roc_auc


def test_auc_counts_ties_as_half_and_nan_as_probability_one_half():
    probabilities = np.array([0.9, 0.5, np.nan, 0.1])
    has_heat_pump = np.array([True, True, False, False])
    assert compute_roc_auc(probabilities, has_heat_pump) == 0.875
