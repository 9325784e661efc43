"""Simulated voltage and current for demos, tests and load generation, but not for measuring accuracy."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .features import FloatArray

HarmonicSpectrum = Mapping[int, complex]
"""The complex power in VA by harmonic order h. The real part is in phase with sin(h wt), and the imaginary leads it."""

APPLIANCE_SPECTRA: dict[str, HarmonicSpectrum] = {
    "heater": {1: 1250 + 85j, 3: 16, 5: 15j, 7: 4},
    "microwave": {1: 1250 + 20j, 2: 60, 3: 260 + 310j, 5: -140, 7: 55j},
    "vacuum": {1: 900 - 60j, 3: -170, 5: 12j, 7: 9},
    "fridge": {1: 130 - 60j, 3: 11j, 5: -7, 7: 3},
    "laptop": {1: 26 + 9j, 3: -22 - 8j, 5: 19 + 6j, 7: -15 - 4j, 9: 11, 11: -8, 13: 5, 15: -3},
}

_MIN_INTERVAL_FACTOR = 0.5
_MAX_INTERVAL_FACTOR = 1.5


class SimulatedRun(NamedTuple):
    spectrum: HarmonicSpectrum
    start_s: float
    end_s: float = np.inf


def simulate_samples(
    runs: Sequence[SimulatedRun],
    duration_s: float,
    rate_hz: float = 6400,
    mains_hz: float | tuple[float, float] = 50,
    voltage_rms_v: float = 230,
    noise_a: float = 0.002,
    seed: int = 0,
) -> tuple[FloatArray, FloatArray]:
    """Return `duration_s` of single-phase voltage and current samples at `rate_hz`, with `runs` as the load.

    If `mains_hz` is a pair, the frequency drifts linearly from its first value to its second.
    """
    time_s = np.arange(round(duration_s * rate_hz)) / rate_hz
    rng = np.random.default_rng(seed)
    start_hz, end_hz = np.broadcast_to(mains_hz, 2)
    angle = 2 * np.pi * (rng.random() + start_hz * time_s + (end_hz - start_hz) * time_s**2 / (2 * duration_s))
    current = rng.normal(0, noise_a, len(time_s))
    for spectrum, start_s, end_s in runs:
        run_range = slice(*time_s.searchsorted([start_s, end_s]))
        for order, power_va in spectrum.items():
            amplitude_a = np.sqrt(2) * abs(power_va) / voltage_rms_v
            current[run_range] += amplitude_a * np.sin(order * angle[run_range] + np.angle(power_va))
    return np.sqrt(2) * voltage_rms_v * np.sin(angle), current


def simulate_switching_runs(duration_s: float, seed: int, mean_interval_s: float = 3) -> list[SimulatedRun]:
    """Return runs in which a random appliance of APPLIANCE_SPECTRA switches about every `mean_interval_s` seconds.

    All appliances are off at the start and at the end.
    """
    rng = np.random.default_rng(seed)
    appliances = list(APPLIANCE_SPECTRA)
    runs = []
    start_s_by_appliance: dict[str, float] = {}
    time_s = mean_interval_s
    while True:
        # Reserve enough time at the end to switch off every running appliance.
        shutdown_start_s = duration_s - mean_interval_s * _MAX_INTERVAL_FACTOR * (len(start_s_by_appliance) + 2)
        if time_s < shutdown_start_s:
            appliance = appliances[rng.integers(len(appliances))]
        elif start_s_by_appliance:
            appliance = next(iter(start_s_by_appliance))
        else:
            return runs
        if appliance in start_s_by_appliance:
            runs.append(SimulatedRun(APPLIANCE_SPECTRA[appliance], start_s_by_appliance.pop(appliance), time_s))
        else:
            start_s_by_appliance[appliance] = time_s
        time_s += mean_interval_s * rng.uniform(_MIN_INTERVAL_FACTOR, _MAX_INTERVAL_FACTOR)
