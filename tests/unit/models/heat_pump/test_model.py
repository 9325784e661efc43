"""Predictions of the shipped heat pump model."""

import numpy as np
import pytest

from tests.helpers.heat_pump_homes import (
    make_compressor_load,
    make_survey,
    simulate_base_load,
    simulate_cycling_home,
    simulate_heated_home,
)
from wattsift.models.heat_pump.homes import DailyLoad
from wattsift.models.heat_pump.metrics import compute_roc_auc
from wattsift.models.heat_pump.model import HeatPumpModel
from wattsift.reports.heat_pumps import predict

SHIPPED_WEIGHTS = HeatPumpModel().weights


def predict_home(daily_loads, step_s=0):
    return predict([daily_loads], SHIPPED_WEIGHTS, step_s)[0]


@pytest.mark.parametrize("step_s", [900, 1200, 1800, 3600])
def test_simulated_heat_pumps_rank_above_other_homes(step_s):
    survey = make_survey(40)
    probabilities = predict(survey.homes, SHIPPED_WEIGHTS, step_s)
    assert compute_roc_auc(probabilities, survey.has_heat_pump) > 0.9


@pytest.mark.parametrize("step_s", [900, 1800, 3600])
def test_cycling_with_less_noise_than_the_training_data_is_detected(step_s):
    daily_loads = [DailyLoad(day_w.repeat(2) + make_compressor_load(), 900) for day_w in simulate_base_load(7)]
    assert predict_home(daily_loads, step_s) > 0.5


def test_probability_is_nan_before_seven_days():
    assert np.isnan(predict_home([]))
    assert np.isnan(predict_home(simulate_cycling_home(6)))
    assert predict_home(simulate_cycling_home(7)) > 0.8
    assert predict_home(simulate_cycling_home(7, compressor_w=0)) < 0.2


@pytest.mark.parametrize("interval_count", [90, 92, 100])
def test_days_with_small_gaps_or_daylight_saving_changes_are_used(interval_count):
    daily_loads = [
        DailyLoad(np.resize(daily_load.power_w, interval_count), 900) for daily_load in simulate_cycling_home(7)
    ]
    assert predict_home(daily_loads) > 0.8


def test_probability_is_nearly_independent_of_day_order():
    daily_loads = simulate_heated_home("heat pump")
    assert predict_home(daily_loads[::-1]) == pytest.approx(predict_home(daily_loads), abs=0.01)


def test_probability_remains_high_through_summer_and_decays_after_removal():
    winter_days = simulate_cycling_home(180)
    summer_days = simulate_cycling_home(185, compressor_w=0)
    assert predict_home((winter_days + summer_days) * 5) > 0.8
    assert predict_home(winter_days + summer_days * 10) < 0.2


def test_one_outlier_day_does_not_outweigh_a_winter():
    outlier_day = DailyLoad(np.full(96, 1e9), 900)
    assert predict_home([*simulate_cycling_home(90), outlier_day]) > 0.8


def test_days_with_different_intervals_are_combined():
    half_hourly_days = [
        DailyLoad(daily_load.power_w.reshape(48, 2).mean(axis=1), 1800) for daily_load in simulate_cycling_home(7)
    ]
    assert predict_home(simulate_cycling_home(4) + half_hourly_days[:3]) > 0.8
