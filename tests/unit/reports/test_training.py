import asyncio

import numpy as np
import polars as pl
import pytest
import torch

from tests.helpers.factories import make_kettle_readings, simulate_labelled_home, write_readings_csv
from wattsift.models.power.bundle import SHIPPED_BUNDLE_DIRECTORY
from wattsift.models.power.model import PowerModel
from wattsift.reports.disaggregation import disaggregate
from wattsift.reports.evaluation import evaluate_power
from wattsift.reports.pages.power import write_accuracy_report
from wattsift.reports.training import Recipe, train_power
from wattsift.schemas.errors import WattsiftError


@pytest.fixture(scope="module")
def labelled_home():
    return simulate_labelled_home(0, days=1)


@pytest.mark.parametrize("step_s", [1, 7, 60])
def test_trained_model_disaggregates_at_its_step(tmp_path, labelled_home, step_s):
    train_power([labelled_home], tmp_path, Recipe(step_s=step_s, updates=2))
    readings_path = write_readings_csv(tmp_path / "in.csv", make_kettle_readings(1))

    disaggregate(readings_path, tmp_path, model=tmp_path)

    power = pl.read_parquet(tmp_path / "power.parquet")
    assert power["timestamp"].diff().drop_nulls().dt.total_seconds().unique().to_list() == [step_s]
    base_energy_j = 150 * step_s * power.height
    kettle_energy_j = 2700 * 180
    assert power["aggregate_w"].sum() * step_s == pytest.approx(base_energy_j + kettle_energy_j, rel=1e-4)


def test_training_is_deterministic_for_a_seed(tmp_path, labelled_home):
    def train_model_id(name, seed):
        train_power([labelled_home], tmp_path / name, Recipe(updates=3, seed=seed))
        return PowerModel(tmp_path / name).id

    model_id = train_model_id("first", seed=1)
    assert train_model_id("same-seed", seed=1) == model_id
    assert train_model_id("other-seed", seed=2) != model_id


@pytest.mark.parametrize("method", ["lstm", "paper"])
def test_training_restores_the_thread_count_and_random_state(tmp_path, labelled_home, method, request):
    original_thread_count = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(original_thread_count))
    torch.set_num_threads(2)
    torch_state = torch.get_rng_state()
    numpy_state = np.random.get_state()
    thread_counts_in_training = set()

    def record_thread_count(_loss):
        thread_counts_in_training.add(torch.get_num_threads())

    train_power([labelled_home], tmp_path, Recipe(updates=4, method=method), record_thread_count)

    assert thread_counts_in_training == {1}
    assert torch.get_num_threads() == 2
    assert torch.equal(torch.get_rng_state(), torch_state)
    np.testing.assert_equal(np.random.get_state(), numpy_state)


def test_training_and_evaluation_accept_str_paths_inside_an_event_loop(tmp_path, labelled_home):
    model_directory = str(tmp_path / "model")

    async def train_and_report():
        train_power([labelled_home], model_directory, Recipe(updates=2, start_from=str(SHIPPED_BUNDLE_DIRECTORY)))
        scores = evaluate_power(labelled_home, PowerModel(model_directory))
        return write_accuracy_report(str(tmp_path), [(labelled_home.name, scores)])

    assert "kettle" in asyncio.run(train_and_report()).read_text()


@pytest.mark.parametrize(
    ("recipe", "expected_message"),
    [
        (Recipe({"oven": None}), "No home has a column oven"),
        (Recipe({"Kettle": None}), "not a valid appliance name"),
        (Recipe(step_s=6, start_from=SHIPPED_BUNDLE_DIRECTORY), "--step-s 30"),
    ],
)
def test_invalid_recipe_is_rejected_with_the_reason(tmp_path, labelled_home, recipe, expected_message):
    with pytest.raises(WattsiftError, match=expected_message):
        train_power([labelled_home], tmp_path, recipe)
