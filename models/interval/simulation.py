"""Simulated electric heating, to add to recorded homes whose own heating is non-electric or unknown.

A home's load is its mean power in watts, as (days, intervals). Devices are simulated in ticks of five minutes, as
(days, ticks), and are then averaged to quarter-hours.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .features import FloatArray

_TICKS_PER_DAY = 288
_TICK_HOURS = np.arange(_TICKS_PER_DAY) * 24 / _TICKS_PER_DAY
"""The hour of the day at which each tick starts."""
_QUARTER_HOURS_PER_DAY = 96
_WEATHER_WINDOW_DAYS = 6
_EV_CHARGER_RATINGS_W = [2300, 3700, 7400, 11000]


class HeatingSeason(NamedTuple):
    """The conditions under which a heating system is simulated."""

    relative_heat_demand: FloatArray
    """The heat demand as a fraction of that on the coldest day, as (days, ticks)."""
    supply_mask: FloatArray
    """For each tick of a day, 0 if the utility's load control disconnects the heating, and otherwise 1."""


def add_simulated_heating(
    base_load_w: FloatArray, heating_type: str, rng: Generator, is_seasonal: bool = False
) -> FloatArray:
    """Return the half-hourly `base_load_w` plus simulated heating, at quarter-hour resolution.

    `heating_type` is a key of HEATING_SIMULATORS. A water heater and an electric vehicle are added at random. If
    `is_seasonal`, the heat demand follows the year from midwinter. Otherwise every day is in the heating season.
    """
    day_count = len(base_load_w)
    season = _simulate_season(day_count, rng, is_seasonal)
    power_w = HEATING_SIMULATORS[heating_type](season, rng)
    if rng.random() < 0.15:  # One meter supplies several flats.
        power_w *= rng.uniform(1.5, 4)
    power_w *= rng.lognormal(0, rng.uniform(0, 0.08), power_w.shape)

    water_heater_probability = 0.3 if heating_type == "none" else 0.6
    if rng.random() < water_heater_probability:
        power_w += _simulate_daily_runs(
            day_count, rng, power_w=rng.uniform(2000, 6000), start_h=rng.uniform(21, 27), duration_h=rng.uniform(0.7, 3)
        )
    if rng.random() < 0.15:
        charger_w = rng.choice(_EV_CHARGER_RATINGS_W)
        charging_w = _simulate_daily_runs(
            day_count, rng, power_w=charger_w, start_h=rng.uniform(17, 25), duration_h=3, start_jitter_h=1
        )
        is_charging_day = rng.random((day_count, 1)) < 0.4
        power_w += np.where(is_charging_day, charging_w, 0)

    is_mostly_heating = rng.random() < 0.25  # Some meters measure little other than the heating.
    base_scale = _sample_log_uniform(rng, 0.05, 0.6) if is_mostly_heating else _sample_log_uniform(rng, 0.6, 2.5)
    quarter_hourly_w = power_w.reshape(day_count, _QUARTER_HOURS_PER_DAY, -1).mean(axis=2)
    return _upsample_to_quarter_hours(base_load_w, rng) * base_scale + quarter_hourly_w


def _upsample_to_quarter_hours(half_hourly_w: FloatArray, rng: Generator) -> FloatArray:
    """Upsample `half_hourly_w` by 2, splitting the energy above the daily minimum randomly between quarter-hours."""
    above_minimum_w = half_hourly_w - half_hourly_w.min(axis=1, keepdims=True)
    deviation_w = above_minimum_w * (2 * rng.beta(3, 3, half_hourly_w.shape) - 1)
    quarter_hourly_w = np.stack([half_hourly_w + deviation_w, half_hourly_w - deviation_w], axis=2)
    return quarter_hourly_w.reshape(len(half_hourly_w), _QUARTER_HOURS_PER_DAY)


def _simulate_season(day_count: int, rng: Generator, is_seasonal: bool) -> HeatingSeason:
    """Return `day_count` days of heat demand (weather, daily cycle, optional setback) and a load control schedule."""
    weather_noise = rng.normal(0, rng.uniform(0, 0.07), day_count + _WEATHER_WINDOW_DAYS - 1)
    weather_factors = np.convolve(weather_noise, np.ones(_WEATHER_WINDOW_DAYS), "valid") + rng.uniform(0.15, 0.85)
    daily_profile = 1 + rng.uniform(0, 0.35) * np.cos((_TICK_HOURS - 5) * np.pi / 12)
    if rng.random() < 0.5:
        is_night_setback = _build_time_mask(22, rng.uniform(6, 8.5))
        daily_profile *= np.where(is_night_setback, rng.uniform(0.1, 0.9), 1)
    supply_mask = np.ones(_TICKS_PER_DAY)
    for _ in range(rng.integers(3)):
        supply_mask[_build_time_mask(rng.choice([11, 12, 16, 17, 18]), rng.uniform(1, 2))] = 0
    seasonal_factors = (0.4 + 0.8 * np.cos(2 * np.pi * np.arange(day_count) / 365)).clip(0, 1) if is_seasonal else 1
    demand_by_day = seasonal_factors * weather_factors.clip(0.05, 1)
    return HeatingSeason(demand_by_day[:, None] * daily_profile, supply_mask)


def _build_time_mask(start_h: float | FloatArray, duration_h: float | FloatArray) -> NDArray[np.bool_]:
    """Return whether each tick is within `duration_h` after `start_h`, wrapping around at midnight."""
    return (_TICK_HOURS - start_h) % 24 < duration_h


def _simulate_daily_runs(
    day_count: int, rng: Generator, power_w: float, start_h: float, duration_h: float, start_jitter_h: float = 0
) -> FloatArray:
    """Return one run of `power_w` per day. `start_jitter_h` is the standard deviation of its start time."""
    starts_h = start_h + rng.normal(0, start_jitter_h, (day_count, 1))
    durations_h = duration_h * rng.lognormal(0, 0.3, (day_count, 1))
    return np.where(_build_time_mask(starts_h, durations_h), power_w, 0.0)


def _simulate_thermostat(duty_cycle: FloatArray, period_h: float, rng: Generator) -> FloatArray:
    """Return the elapsed fraction of the current run at each tick, in (0, 1), or 0 while the thermostat is off.

    `period_h` is the minimum period, which occurs at a `duty_cycle` of 0.5.
    """
    duty_cycle = duty_cycle.clip(0.01, 0.99)
    rate_noise = rng.lognormal(0, rng.uniform(0, 0.4), duty_cycle.shape)
    cycles_per_tick = 4 * duty_cycle * (1 - duty_cycle) * rate_noise * 24 / _TICKS_PER_DAY / period_h
    phase = (rng.random() + np.cumsum(cycles_per_tick).reshape(duty_cycle.shape)) % 1
    return np.where((phase < duty_cycle) & (duty_cycle > 0.01), phase / duty_cycle, 0)


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return low * (high / low) ** rng.random()


def _simulate_no_heating(season: HeatingSeason, _rng: Generator) -> FloatArray:
    return np.zeros_like(season.relative_heat_demand)


def _simulate_heat_pump(season: HeatingSeason, rng: Generator) -> FloatArray:
    """Return the power of a fixed-speed or inverter heat pump, with optional hot water runs and a standby load."""
    rated_w = _sample_log_uniform(rng, 1200, 7000)
    load_factor = season.relative_heat_demand * rng.uniform(0.5, 1.1)
    # An inverter modulates to follow the demand, and cycles only when the demand is below its minimum speed.
    min_speed = rng.uniform(0.25, 0.6) if rng.random() < 0.25 else 1
    run_fraction = _simulate_thermostat(load_factor / min_speed, _sample_log_uniform(rng, 0.5, 6), rng)
    ramp_factor = 1 + rng.uniform(0, 0.25) * (run_fraction - 0.5)
    power_w = np.where(run_fraction > 0, rated_w * load_factor.clip(min_speed, 1) * ramp_factor, 0)
    if rng.random() < 0.6:
        for _ in range(rng.integers(1, 3)):
            hot_water_w = _simulate_daily_runs(
                len(power_w),
                rng,
                power_w=1.25 * rated_w,
                start_h=rng.uniform(0, 24),
                duration_h=0.8,
                start_jitter_h=0.7,
            )
            power_w = np.maximum(power_w, hot_water_w)
    return power_w * season.supply_mask + rng.uniform(20, 150)


def _simulate_storage_heaters(season: HeatingSeason, rng: Generator) -> FloatArray:
    """Return the power of storage heaters that charge off-peak, with an optional afternoon boost and direct heating."""
    heat_demand = season.relative_heat_demand
    heater_count = rng.integers(1, 7)
    total_rated_w = _sample_log_uniform(rng, 3000, 20_000)
    off_peak_start_h = rng.uniform(21, 25)
    off_peak_duration_h = rng.uniform(7, 9)
    boost_start_h = rng.uniform(13, 15) if rng.random() < 0.5 else None
    has_delayed_start = rng.random() < 0.3  # Charging is timed to finish at the end of the off-peak period.
    power_w = np.zeros_like(heat_demand)
    for rating_fraction in rng.dirichlet(np.full(heater_count, 4)):
        charge_fraction = heat_demand.mean(axis=1, keepdims=True) * rng.uniform(0.6, 1.3)
        charge_fraction = (charge_fraction * rng.lognormal(0, 0.15, charge_fraction.shape)).clip(0, 1)
        charge_duration_h = off_peak_duration_h * charge_fraction
        if has_delayed_start:
            is_on = _build_time_mask(off_peak_start_h + (off_peak_duration_h - charge_duration_h), charge_duration_h)
        else:
            is_on = _build_time_mask(off_peak_start_h, charge_duration_h)
            # A fully charged heater cycles on its thermostat until the off-peak period ends.
            is_recharging = _simulate_thermostat(heat_demand * 0.3, rng.uniform(0.5, 2), rng) > 0
            is_on |= _build_time_mask(off_peak_start_h, off_peak_duration_h) & is_recharging
        if boost_start_h:
            is_on |= _build_time_mask(boost_start_h, charge_duration_h / 4)
        power_w[is_on] += rating_fraction * total_rated_w
    if rng.random() < 0.4:
        power_w += _simulate_direct_heaters(season, rng) * rng.uniform(0.1, 0.5)
    return power_w


def _simulate_direct_heaters(season: HeatingSeason, rng: Generator) -> FloatArray:
    """Return the power of several resistive heaters with independent thermostats and optional timers."""
    power_w = np.zeros_like(season.relative_heat_demand)
    has_timers = rng.random() < 0.4
    for _ in range(rng.integers(2, 9)):
        duty_cycle = season.relative_heat_demand * rng.uniform(0.3, 1.2)
        is_on = _simulate_thermostat(duty_cycle, _sample_log_uniform(rng, 0.2, 2), rng) > 0
        if has_timers:
            start_h = rng.choice([6, 16, 18])
            timer_output = _simulate_daily_runs(
                len(power_w), rng, power_w=1, start_h=start_h, duration_h=rng.uniform(3, 12), start_jitter_h=1
            )
            is_on &= timer_output > 0
        power_w[is_on] += rng.uniform(400, 2000)
    return power_w * season.supply_mask


HEATING_SIMULATORS: dict[str, Callable[[HeatingSeason, Generator], FloatArray]] = {
    "none": _simulate_no_heating,
    "heat pump": _simulate_heat_pump,
    "storage": _simulate_storage_heaters,
    "direct": _simulate_direct_heaters,
}
