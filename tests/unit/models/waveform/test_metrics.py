import numpy as np
import pytest

from wattsift.models.waveform.metrics import compute_class_metrics


def test_class_metrics_follow_the_definitions_of_the_paper():
    true_labels = np.array(["a", "a", "a", "b", "b"])
    predicted_labels = np.array(["a", "a", "b", "b", "unknown"])
    expected_metrics = np.array([[80, 100, 200 / 3, 80], [60, 50, 50, 50]])
    assert compute_class_metrics(true_labels, predicted_labels) == pytest.approx(expected_metrics)
