import numpy as np

from tests.helpers.factories import simulate_labelled_home
from wattsift.models.power.ground_truth import ACTIVATION_RULES
from wattsift.models.power.training.augmentation import TrainingDayBuilder


def test_missing_column_is_masked_instead_of_labelled_off():
    homes = [simulate_labelled_home(0, labelled=["kettle", "fridge"]), simulate_labelled_home(1, labelled=["fridge"])]
    rules = {name: ACTIVATION_RULES[name] for name in ("kettle", "fridge")}
    builder = TrainingDayBuilder(homes, rules, step_s=30, steps_per_frame=1, rng=np.random.default_rng(0))

    kettle_labelled_fraction, fridge_labelled_fraction = builder.build_days(40).label_mask.mean(axis=(0, 1, 3))

    assert 0.3 < kettle_labelled_fraction < 0.9
    assert fridge_labelled_fraction > 0.9
