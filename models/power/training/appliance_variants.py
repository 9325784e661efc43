"""The simulated variants of each appliance: 230 V variants from `simulation`, and North American 120 V variants."""

import numpy as np
from numpy.random import Generator

from ..simulation import RUN_SIMULATORS, TICK_S, PowerTrace, RunSimulator, simulate_constant_load


def simulate_american_microwave(rng: Generator) -> PowerTrace:
    """Return a run in which only the fan is on until the magnetron has warmed up."""
    fan_w = simulate_constant_load(rng, rng.uniform(60, 600), 4, 7)
    magnetron_w = simulate_constant_load(rng, rng.uniform(1250, 2000), 15, 300, ripple=0.012)
    return np.concatenate([fan_w, magnetron_w])


def simulate_american_dishwasher(rng: Generator) -> PowerTrace:
    """Return a run of a hot-fill dishwasher: short rinses, a high-power pump, a low-power heater, and often drying."""
    pump_w = rng.uniform(110, 320)
    heater_w = pump_w + rng.uniform(450, 1200)

    def simulate_rinse_stages(min_rinse_count: int, max_rinse_count: int) -> list[PowerTrace]:
        rinses = []
        for _ in range(max_rinse_count):
            fill_w = simulate_constant_load(rng, rng.uniform(8, 45), 40, 130)
            spray_w = simulate_constant_load(rng, pump_w, 50, 420, ripple=0.03)
            rinses.append((fill_w, spray_w))
        rinse_count = rng.integers(min_rinse_count, max_rinse_count + 1)
        return [stage for rinse in rinses[:rinse_count] for stage in rinse]

    stages = simulate_rinse_stages(1, 3)
    stages.append(simulate_constant_load(rng, heater_w, 400, 2400))
    stages += simulate_rinse_stages(1, 4)
    if rng.random() < 0.7:
        stages.append(simulate_constant_load(rng, heater_w, 400, 1300))
        stages += simulate_rinse_stages(0, 2)
    if rng.random() < 0.4:
        stages.append(simulate_constant_load(rng, 3, 30, 400))
        drying_w = (heater_w - pump_w) * rng.uniform(0.5, 1)
        stages.append(simulate_constant_load(rng, drying_w, 300, 1200))
    stages.append(simulate_constant_load(rng, 25, 20, 120))
    return np.concatenate(stages)


def simulate_dryer(rng: Generator) -> PowerTrace:
    """Return a run with a continuous drum motor, and a thermostat that switches a heating element or a gas igniter."""
    motor_w = rng.uniform(150, 450)
    is_gas_dryer = rng.random() < 0.25
    if is_gas_dryer:
        heater_w = motor_w + rng.uniform(350, 650)
        on_s = rng.uniform(15, 35)
        off_s = rng.uniform(120, 300)
        max_warm_up_s = 1.3 * on_s
    else:
        heater_w = motor_w + rng.uniform(1800, 5300)
        on_s, off_s = 40 * 4 ** rng.random(2)
        max_warm_up_s = 8 * on_s
    stages = [simulate_constant_load(rng, heater_w, on_s, max_warm_up_s)]
    min_tick_count = rng.uniform(1600, 4800) / TICK_S
    while sum(map(len, stages)) < min_tick_count:
        stages.append(simulate_constant_load(rng, motor_w, off_s, 1.4 * off_s, ripple=0.03))
        stages.append(simulate_constant_load(rng, heater_w, on_s, 1.4 * on_s))
    stages.append(simulate_constant_load(rng, motor_w, 120, 600, ripple=0.03))
    return np.concatenate(stages)


def simulate_top_loading_washer(rng: Generator) -> PowerTrace:
    """Return a run of two cycles of filling, continuous agitation and spinning, without a heater."""
    motor_w = rng.uniform(300, 700)
    stages = []
    for min_agitation_s, max_agitation_s in ((480, 1000), (120, 300)):
        stages.append(simulate_constant_load(rng, 10, 60, 200))
        stages.append(simulate_constant_load(rng, motor_w, min_agitation_s, max_agitation_s, ripple=0.1))
        stages.append(simulate_constant_load(rng, 0.8 * motor_w, 200, 480, ripple=0.04))
    return np.concatenate(stages)


def simulate_american_laundry(rng: Generator) -> PowerTrace:
    """Return a dryer run, which 30% of the time follows a washer run and a pause."""
    stages = []
    if rng.random() < 0.3:
        stages.append(simulate_top_loading_washer(rng))
        stages.append(simulate_constant_load(rng, 0, 60, 900))
    stages.append(simulate_dryer(rng))
    return np.concatenate(stages)


def simulate_american_oven(rng: Generator) -> PowerTrace:
    """Return a run that preheats for minutes and then cycles like a dryer, but without the drum motor's load."""
    heater_w = rng.uniform(2000, 5000)
    lamp_w = rng.choice([0, 60]) * rng.random()
    on_s = 20 * 6 ** rng.random()
    off_s = 30 * 10 ** rng.random()
    stages = [simulate_constant_load(rng, heater_w, 150, 800)]
    for _ in range(rng.integers(0, 20)):
        stages.append(simulate_constant_load(rng, lamp_w, off_s, 1.5 * off_s))
        stages.append(simulate_constant_load(rng, heater_w, on_s, 1.5 * on_s))
    return np.concatenate(stages)


HARD_NEGATIVE_SIMULATORS: dict[str, RunSimulator] = {"washer_dryer": simulate_american_oven}
"""Simulators of unlabelled loads that resemble an appliance, keyed by appliance name.

`simulate_unlabelled_load` has no similar load, so without hard negatives any load of equal power is a false positive.
"""

APPLIANCE_VARIANTS: dict[str, list[RunSimulator]] = {name: [simulator] for name, simulator in RUN_SIMULATORS.items()}
APPLIANCE_VARIANTS["microwave"].append(simulate_american_microwave)
APPLIANCE_VARIANTS["dishwasher"].append(simulate_american_dishwasher)
APPLIANCE_VARIANTS["washer_dryer"] = [simulate_american_laundry]
