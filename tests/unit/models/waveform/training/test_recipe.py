import numpy as np

from benchmarks import waveform_data
from tests.helpers.waveform_records import get_waveform_model
from wattsift.models.waveform.model import WaveformModel
from wattsift.models.waveform.training.recipe import Recipe
from wattsift.reports.load_scores import macro_f1, predict


def test_the_default_method_classifies_the_loads_of_unseen_real_houses(data_directory):
    examples = waveform_data.load_plaid_feature_examples(data_directory)
    is_test_house = np.isin(examples.house_ids, np.unique(examples.house_ids)[::4])
    model = WaveformModel(Recipe().fit(examples.select_rows(~is_test_house)))
    assert macro_f1(predict(model, examples.select_rows(is_test_house))) > 70
    assert get_waveform_model().classes == sorted(set(examples.labels))
