"""Simulated load histories and surveys for the heat pump tests."""

import numpy as np

from wattsift.models.heat_pump.homes import DailyLoad
from wattsift.models.interval.simulation import add_simulated_heating
from wattsift.reports.heat_pumps import HeatPumpSurvey


def simulate_base_load(day_count, seed=0):
    """Return the half-hourly power of a home without electric heating, as (days, 48)."""
    hours = np.arange(48) / 2
    mean_activity_w = np.where(hours > 7, 400, 30)
    return 120 + np.random.default_rng(seed).exponential(mean_activity_w, (day_count, 48))


def simulate_heated_home(heating_type, seed=0, day_count=14):
    load_w = add_simulated_heating(simulate_base_load(day_count, seed), heating_type, np.random.default_rng(seed))
    return [DailyLoad(day_w, 900) for day_w in load_w]


def make_compressor_load(power_w=2500):
    """Return one day of quarter-hours of a compressor that is on in every second hour."""
    is_on = np.arange(96) // 4 % 2 == 1
    return np.where(is_on, power_w, 0)


def simulate_cycling_home(day_count, compressor_w=2500):
    """Return a home without other heating, plus the load of `make_compressor_load`."""
    days = simulate_heated_home("none", day_count=day_count)
    return [DailyLoad(day.power_w + make_compressor_load(compressor_w), 900) for day in days]


def make_survey(home_count=24):
    """Return a survey in which half of the homes have a heat pump, and a quarter have storage heaters."""
    heating_types = ["heat pump", "storage", "heat pump", "none"] * (home_count // 4)
    homes = [simulate_heated_home(heating_type, seed) for seed, heating_type in enumerate(heating_types)]
    return HeatPumpSurvey("simulated", homes, np.array(heating_types) == "heat pump")
