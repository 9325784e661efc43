"""Simulated households for demos, load tests, tests and data augmentation, but not for measuring accuracy.

Every array is power in watts, with one sample per tick of TICK_S seconds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

TICK_S = 6
TICKS_PER_DAY = 86_400 // TICK_S

PowerTrace = NDArray[np.floating]
RunSimulator = Callable[[Generator], PowerTrace]
"""A function that returns the power of one random run of an appliance."""

_UNLABELLED_RUNS_PER_DAY = 2
_UNLABELLED_LOAD_TYPES = ("toaster", "boiler", "vacuum_cleaner", "heater", "oven", "hob_or_iron")


def _sample_tick_count(rng: Generator, min_duration_s: float, max_duration_s: float) -> int:
    """Return a log-uniform duration between `min_duration_s` and `max_duration_s`, as a tick count of at least 1."""
    duration_s = min_duration_s * (max_duration_s / min_duration_s) ** rng.random()
    return max(1, round(duration_s / TICK_S))


def simulate_constant_load(
    rng: Generator, power_w: float, min_duration_s: float, max_duration_s: float, ripple: float = 0.006
) -> PowerTrace:
    """Return `power_w` for a random duration, with Gaussian noise of relative standard deviation `ripple`."""
    tick_count = _sample_tick_count(rng, min_duration_s, max_duration_s)
    return power_w * (1 + ripple * rng.standard_normal(tick_count))


def simulate_kettle(rng: Generator) -> PowerTrace:
    return simulate_constant_load(rng, rng.uniform(1800, 3100), 45, 270)


def simulate_microwave(rng: Generator) -> PowerTrace:
    run_w = simulate_constant_load(rng, rng.uniform(950, 1600), 25, 480, ripple=0.012)
    # A magnetron's power falls as it warms up.
    relative_drop = min(0.08, len(run_w) * rng.uniform(0, 0.002))
    run_w *= np.linspace(1, 1 - relative_drop, len(run_w))
    if rng.random() < 0.15:  # At a reduced power setting, the magnetron cycles between full power and off.
        fan_w = rng.uniform(40, 90)
        on_ticks_per_cycle = rng.integers(2, 5)
        run_w[np.arange(len(run_w)) % 5 >= on_ticks_per_cycle] = fan_w
    return run_w


def simulate_electric_shower(rng: Generator) -> PowerTrace:
    return simulate_constant_load(rng, rng.uniform(6500, 10_500), 150, 900)


def simulate_dishwasher(rng: Generator) -> PowerTrace:
    """Return a run with a constant pump load and two or three long heating stages."""
    heater_w = rng.uniform(1700, 2400)
    pump_w = rng.uniform(40, 140)

    def simulate_wash_stages(min_duration_s: float, max_duration_s: float) -> list[PowerTrace]:
        return [
            simulate_constant_load(rng, pump_w, min_duration_s, max_duration_s, ripple=0.04),
            simulate_constant_load(rng, rng.uniform(5, 35), 30, 150),
        ]

    stages = simulate_wash_stages(120, 900)
    stages.append(simulate_constant_load(rng, pump_w, 30, 300, ripple=0.04))
    stages.append(simulate_constant_load(rng, heater_w, 420, 1300))
    stages += simulate_wash_stages(400, 2400)
    if rng.random() < 0.3:
        stages.append(simulate_constant_load(rng, heater_w, 90, 400))
        stages += simulate_wash_stages(120, 600)
    stages += simulate_wash_stages(180, 600)
    stages.append(simulate_constant_load(rng, heater_w, 420, 1300))
    stages += simulate_wash_stages(30, 300)
    if rng.random() < 0.5:
        stages.append(simulate_constant_load(rng, 3, 300, 1500))
        stages.append(simulate_constant_load(rng, 30, 20, 60))
    return np.concatenate(stages)


def simulate_washing_machine(rng: Generator) -> PowerTrace:
    """Return a run with an intermittent drum motor, an early heating stage, rinses and a final spin."""
    heater_w = rng.uniform(1700, 2300)
    motor_w = rng.uniform(90, 300)
    drum_period_ticks = rng.uniform(2.3, 9)
    duty_cycle = rng.uniform(0.5, 0.85)

    def simulate_tumble(min_duration_s: float, max_duration_s: float) -> PowerTrace:
        stage_motor_w = motor_w * rng.uniform(0.8, 1.2)
        drum_w = simulate_constant_load(rng, stage_motor_w, min_duration_s, max_duration_s, ripple=0.25)
        phase = (np.arange(len(drum_w)) / drum_period_ticks + rng.random()) % 1
        return np.where(phase < duty_cycle, np.abs(drum_w), 6.0)

    def simulate_spin(peak_w: float, min_duration_s: float, max_duration_s: float) -> PowerTrace:
        drum_w = simulate_constant_load(rng, peak_w, min_duration_s, max_duration_s, ripple=0.08)
        return drum_w * np.linspace(0.45, 1, len(drum_w))

    stages = [simulate_constant_load(rng, 22, 20, 120), simulate_tumble(60, 480)]
    if rng.random() < 0.92:
        stages.append(simulate_tumble(200, 1300) + heater_w)
    for _ in range(rng.integers(0, 3)):
        stages.append(simulate_tumble(120, 600))
        stages.append(simulate_tumble(30, 180) + heater_w)
    stages.append(simulate_tumble(600, 3000))
    for _ in range(rng.integers(2, 4)):
        stages.append(simulate_spin(rng.uniform(200, 450), 45, 200))
        stages.append(simulate_constant_load(rng, 25, 30, 100))
        stages.append(simulate_tumble(150, 480))
    stages.append(simulate_spin(rng.uniform(300, 700), 180, 600))
    stages.append(simulate_tumble(30, 120))
    return np.concatenate(stages)


def simulate_fridge(rng: Generator, tick_count: int) -> PowerTrace:
    """Return `tick_count` ticks of a cycling compressor. Each cycle has an inrush and then an exponential decay."""
    compressor_w = 60 * 3.2 ** rng.random()
    relative_decay = rng.uniform(0, 0.25)
    max_relative_inrush = rng.choice([0, 1.5, 6]) * rng.random()
    on_ticks = _sample_tick_count(rng, 420, 2700)
    off_ticks = _sample_tick_count(rng, 720, 4200)
    trace_w = np.zeros(tick_count)
    start_tick = -int(rng.integers(on_ticks + off_ticks))
    while start_tick < tick_count:
        elapsed_ticks = np.arange(round(on_ticks * rng.lognormal(0, 0.18)))
        cycle_w = compressor_w * (1 + relative_decay * np.exp(-4 * elapsed_ticks / on_ticks))
        cycle_w[0] += compressor_w * max_relative_inrush * rng.random()
        add_run(trace_w, cycle_w, start_tick)
        start_tick += len(cycle_w) + round(off_ticks * rng.lognormal(0, 0.15))
    return trace_w


def simulate_unlabelled_load(rng: Generator) -> PowerTrace:
    """Return a run of an appliance that no model has a class for, chosen from _UNLABELLED_LOAD_TYPES."""
    load_type = _UNLABELLED_LOAD_TYPES[rng.integers(len(_UNLABELLED_LOAD_TYPES))]
    if load_type == "toaster":
        return simulate_constant_load(rng, rng.uniform(650, 1050), 80, 240)
    if load_type == "boiler":
        return simulate_constant_load(rng, rng.uniform(3300, 5500), 120, 2400)
    if load_type == "vacuum_cleaner":
        return simulate_constant_load(rng, rng.uniform(400, 1900), 120, 1200, ripple=0.07)
    if load_type == "heater":
        return simulate_constant_load(rng, rng.uniform(500, 3200), 600, 6000)
    return _simulate_thermostatic_load(rng)


def _simulate_thermostatic_load(rng: Generator) -> PowerTrace:
    """Return a run of a heating element that warms up and then cycles on a thermostat."""
    heater_w = rng.uniform(900, 3000)
    idle_w = rng.choice([0, 50]) * rng.random()
    on_s = 15 * 8 ** rng.random()
    off_s = 25 * 10 ** rng.random()
    stages = [simulate_constant_load(rng, heater_w, 2 * on_s, 7 * on_s)]
    for _ in range(rng.integers(3, 16)):
        stages.append(simulate_constant_load(rng, idle_w, off_s, 1.4 * off_s))
        stages.append(simulate_constant_load(rng, heater_w, on_s, 1.4 * on_s))
    return np.concatenate(stages)


def simulate_background_load(rng: Generator, tick_count: int) -> PowerTrace:
    """Return `tick_count` ticks of standby load, lighting and electronics."""
    standby_w = rng.uniform(30, 300)
    noise_w = 8 * rng.random() ** 2 * rng.standard_normal(tick_count)
    trace_w = standby_w + noise_w
    runs_per_day = rng.uniform(8, 50)
    for _ in range(rng.poisson(runs_per_day * tick_count / TICKS_PER_DAY)):
        run_w = simulate_constant_load(rng, 8 * 35 ** rng.random(), 40, 15_000, ripple=0.15 * rng.random() ** 3)
        add_run(trace_w, run_w, start_tick=int(rng.integers(-len(run_w), tick_count)))
    return trace_w


RUN_SIMULATORS: dict[str, RunSimulator] = {
    "kettle": simulate_kettle,
    "microwave": simulate_microwave,
    "dishwasher": simulate_dishwasher,
    "washing_machine": simulate_washing_machine,
    "electric_shower": simulate_electric_shower,
}
RUNS_PER_DAY = {"kettle": 5.0, "microwave": 2.5, "dishwasher": 0.8, "washing_machine": 0.8, "electric_shower": 0.7}


def add_run(trace_w: PowerTrace, run_w: PowerTrace, start_tick: int) -> None:
    """Add `run_w` to `trace_w` in place from `start_tick`. Samples that fall outside `trace_w` are dropped."""
    overlap_start = max(start_tick, 0)
    overlap_stop = min(start_tick + len(run_w), len(trace_w))
    if overlap_start < overlap_stop:
        trace_w[overlap_start:overlap_stop] += run_w[overlap_start - start_tick : overlap_stop - start_tick]


def simulate_random_runs(
    rng: Generator, tick_count: int, runs_per_day: float, simulate_run: RunSimulator
) -> PowerTrace:
    """Return `tick_count` ticks with runs from `simulate_run`, separated by exponentially distributed pauses."""
    trace_w = np.zeros(tick_count)
    start_tick = 0
    while True:
        start_tick += int(rng.exponential(TICKS_PER_DAY / runs_per_day))
        if start_tick >= tick_count:
            return trace_w
        run_w = simulate_run(rng)
        add_run(trace_w, run_w, start_tick)
        start_tick += len(run_w)


@dataclass(frozen=True)
class SimulatedHousehold:
    """The aggregate power of a simulated home, and the power of each labelled appliance in it."""

    aggregate_w: PowerTrace
    appliances_w: dict[str, PowerTrace]


def simulate_household(seed: int, days: float = 1) -> SimulatedHousehold:
    """Return `days` days of one simulated home. The result is determined by `seed`.

    >>> simulate_household(seed=1).aggregate_w.shape
    (14400,)
    """
    rng = np.random.default_rng(seed)
    tick_count = round(days * TICKS_PER_DAY)
    appliances_w = {
        name: simulate_random_runs(rng, tick_count, RUNS_PER_DAY[name], simulate_run)
        for name, simulate_run in RUN_SIMULATORS.items()
    }
    appliances_w["fridge"] = simulate_fridge(rng, tick_count)
    background_w = simulate_background_load(rng, tick_count)
    unlabelled_w = simulate_random_runs(rng, tick_count, _UNLABELLED_RUNS_PER_DAY, simulate_unlabelled_load)
    aggregate_w = background_w + unlabelled_w + sum(appliances_w.values())
    return SimulatedHousehold(np.round(aggregate_w, 1), appliances_w)
