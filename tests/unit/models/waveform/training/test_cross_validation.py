import numpy as np
import pytest

from wattsift.models.waveform.examples import build_examples_from_cycles
from wattsift.models.waveform.features import POINTS_PER_CYCLE
from wattsift.models.waveform.training.cross_validation import generate_folds


@pytest.mark.parametrize("split", ["houses", "recordings"])
def test_training_and_test_recordings_are_disjoint(split):
    recording_numbers = np.arange(60) // 2
    examples = build_examples_from_cycles(
        source_name="",
        cycles=np.random.default_rng(0).normal(size=(60, 2, POINTS_PER_CYCLE)),
        labels=(recording_numbers % 3).astype(str).tolist(),
        house_ids=(recording_numbers % 5).astype(str).tolist(),
        recording_ids=recording_numbers.astype(str).tolist(),
    )
    folds = list(generate_folds(examples, split, seed=0))
    for training_examples, test_examples in folds:
        assert set(training_examples.recording_ids).isdisjoint(test_examples.recording_ids)
    assert sum(len(test_examples.labels) for _, test_examples in folds) == 60
