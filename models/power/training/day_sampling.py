"""Sample the power of one training day: a recorded day, or a synthetic one made of real and simulated components."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ..simulation import (
    RUNS_PER_DAY,
    TICK_S,
    PowerTrace,
    RunSimulator,
    simulate_background_load,
    simulate_fridge,
    simulate_random_runs,
    simulate_unlabelled_load,
)
from .appliance_variants import APPLIANCE_VARIANTS, HARD_NEGATIVE_SIMULATORS
from .corpus import DecomposedHome

_RECORDED_DAY_PROBABILITY = 0.2
_SIMULATED_BACKGROUND_PROBABILITY = 0.2
_SECOND_BACKGROUND_PROBABILITY = 0.3
_SIMULATED_RUN_PROBABILITY = 0.5
_UNLABELLED_APPLIANCE_PROBABILITY = 0.4
_ABSENT_APPLIANCE_PROBABILITY = 0.1
_MULTI_STAGE_RUN_THRESHOLD_S = 1500


class SampledDay(NamedTuple):
    """The aggregate power of one day, and the power of each appliance that is labelled on that day."""

    aggregate_w: PowerTrace
    appliances_w: dict[str, PowerTrace]


class DaySampler:
    """A random source of days with `tick_count` samples, `tick_s` seconds apart. `homes` must use the same tick."""

    def __init__(
        self,
        homes: Sequence[DecomposedHome],
        appliance_names: Sequence[str],
        rng: Generator,
        *,
        tick_s: int,
        tick_count: int,
        ticks_per_step: int,
        steps_per_frame: int,
    ) -> None:
        self._homes = homes
        self._appliance_names = appliance_names
        self._rng = rng
        self._tick_s = tick_s
        self._tick_count = tick_count
        self._ticks_per_step = ticks_per_step
        self._steps_per_frame = steps_per_frame
        self._simulator_tick_count = tick_count * tick_s // TICK_S + 2
        # The weight grows sublinearly with a recording's length, because generalisation needs a variety of homes.
        self._home_probabilities = _normalise_weights([len(home.aggregate_w) ** 0.5 for home in homes])
        self._recorded_runs = {
            name: [home.runs_by_appliance[name] for home in homes if home.runs_by_appliance.get(name)]
            for name in appliance_names
        }
        self._runs_per_day = {
            name: RUNS_PER_DAY.get(name) or self._estimate_runs_per_day(name) for name in appliance_names
        }
        self._cycling_homes = {
            name: [home for home in homes if name in home.cycling_appliances] for name in appliance_names
        }

    def _estimate_runs_per_day(self, appliance_name: str) -> float:
        """Return the maximum over homes of the mean daily run count of `appliance_name`, with a lower bound of 1."""
        runs_per_tick = [
            len(home.runs_by_appliance[appliance_name]) / len(home.aggregate_w)
            for home in self._homes
            if appliance_name in home.runs_by_appliance
        ]
        return max(max(runs_per_tick, default=0) * 86_400 / self._tick_s, 1)

    def sample_day(self) -> SampledDay:
        """Return a recorded day with _RECORDED_DAY_PROBABILITY, and otherwise a synthetic day."""
        rng = self._rng
        home = self._sample_home()
        if rng.random() < _RECORDED_DAY_PROBABILITY:
            tick_indices = self._sample_day_ticks(home)
            appliances_w = {name: power_w[tick_indices] for name, power_w in home.appliances_w.items()}
            return SampledDay(home.aggregate_w[tick_indices], appliances_w)

        background_w, labelled_names = self._sample_background(home)
        background_w = background_w + self._simulate_unlabelled_runs(rng.uniform(0.5, 6), simulate_unlabelled_load)
        for name in self._appliance_names:
            if name in HARD_NEGATIVE_SIMULATORS:
                hard_negative_w = self._simulate_unlabelled_runs(rng.uniform(0.3, 3), HARD_NEGATIVE_SIMULATORS[name])
                background_w = background_w + hard_negative_w
        appliances_w = {
            name: self._sample_appliance_trace(name)
            for name in self._appliance_names
            if name in labelled_names or rng.random() < _UNLABELLED_APPLIANCE_PROBABILITY
        }
        # The mains and a submeter differ slightly in gain, and by more if the mains measures apparent power.
        appliance_sum_w = sum(self._blur_edges(trace_w) * rng.uniform(0.97, 1.1) for trace_w in appliances_w.values())
        labelled_w = {name: trace_w for name, trace_w in appliances_w.items() if name in labelled_names}
        return SampledDay(background_w + appliance_sum_w, labelled_w)

    def _sample_background(self, home: DecomposedHome) -> tuple[PowerTrace, set[str]]:
        """Return a background load, simulated or from `home`, and the appliance names that the load excludes."""
        rng = self._rng
        if rng.random() < _SIMULATED_BACKGROUND_PROBABILITY:
            background_w = self._resample_to_tick(simulate_background_load(rng, self._simulator_tick_count))
            return background_w[: self._tick_count], set(self._appliance_names)
        background_w = self._sample_residual(home)
        labelled_names = set(home.appliances_w)
        if rng.random() < _SECOND_BACKGROUND_PROBABILITY:
            second_home = self._sample_home()
            if labelled_names <= second_home.appliances_w.keys():
                background_w = background_w + self._sample_residual(second_home)
        return background_w, labelled_names

    def _blur_edges(self, trace_w: PowerTrace) -> PowerTrace:
        """Convolve `trace_w` with a random three-tap kernel, if a frame has several steps.

        At such short steps, an edge in the mains is spread out, and is slightly earlier or later than in the submeter.
        """
        if self._steps_per_frame == 1:
            return trace_w
        return np.convolve(trace_w, self._rng.dirichlet([0.5, 2, 0.5]), "same")

    def _sample_home(self) -> DecomposedHome:
        return self._homes[self._rng.choice(len(self._homes), p=self._home_probabilities)]

    def _sample_day_ticks(self, home: DecomposedHome) -> NDArray[np.intp] | slice:
        """Return the tick indices of a random day in `home`, aligned to a step and wrapped at the recording's end."""
        home_tick_count = len(home.aggregate_w)
        start_tick = int(self._rng.integers(home_tick_count)) // self._ticks_per_step * self._ticks_per_step
        stop_tick = start_tick + self._tick_count
        if stop_tick <= home_tick_count:
            return slice(start_tick, stop_tick)
        return np.arange(start_tick, stop_tick) % home_tick_count

    def _sample_residual(self, home: DecomposedHome) -> PowerTrace:
        return home.residual_w[self._sample_day_ticks(home)] * self._rng.uniform(0.55, 1.35)

    def _resample_to_tick(self, simulated_w: PowerTrace) -> PowerTrace:
        """Resample `simulated_w` from the simulator's TICK_S to `tick_s` by forward filling."""
        if self._tick_s == TICK_S:
            return simulated_w
        return simulated_w[np.arange(0, len(simulated_w) * TICK_S, self._tick_s) // TICK_S]

    def _simulate_unlabelled_runs(self, runs_per_day: float, simulate_run: RunSimulator) -> PowerTrace:
        """Return a day of runs from `simulate_run`, which produces one sample per TICK_S."""
        return self._schedule_runs(runs_per_day, lambda rng: self._resample_to_tick(simulate_run(rng)))

    def _schedule_runs(self, runs_per_day: float, sample_run: RunSimulator) -> PowerTrace:
        """Return a day of runs at random times from `sample_run`, which produces one sample per `tick_s`."""
        runs_per_simulator_day = runs_per_day * self._tick_s / TICK_S
        return simulate_random_runs(self._rng, self._tick_count, runs_per_simulator_day, sample_run)

    def _sample_appliance_trace(self, appliance_name: str) -> PowerTrace:
        """Return one day of power for `appliance_name`."""
        rng = self._rng
        if rng.random() < _ABSENT_APPLIANCE_PROBABILITY:
            return np.zeros(self._tick_count)
        cycling_homes = self._cycling_homes[appliance_name]
        if appliance_name == "fridge" and (not cycling_homes or rng.random() < _SIMULATED_RUN_PROBABILITY):
            return self._resample_to_tick(simulate_fridge(rng, self._simulator_tick_count))[: self._tick_count]
        if cycling_homes:
            home = cycling_homes[rng.integers(len(cycling_homes))]
            recorded_w = home.appliances_w[appliance_name][self._sample_day_ticks(home)]
            return np.nan_to_num(recorded_w) * rng.uniform(0.75, 1.5)
        if not self._recorded_runs[appliance_name] and appliance_name not in APPLIANCE_VARIANTS:
            return np.zeros(self._tick_count)
        runs_per_day = self._runs_per_day[appliance_name] * rng.uniform(0.3, 3)
        return self._schedule_runs(runs_per_day, partial(self._sample_run, appliance_name))

    def _sample_run(self, appliance_name: str, rng: Generator) -> PowerTrace:
        """Return one run of `appliance_name`: a perturbed recorded run, or a simulated one."""
        runs_by_home = self._recorded_runs[appliance_name]
        variants = APPLIANCE_VARIANTS.get(appliance_name, [])
        if not runs_by_home:
            return self._resample_to_tick(variants[0](rng))
        home_probabilities = _normalise_weights([len(runs) ** 0.3 for runs in runs_by_home])
        home_runs = runs_by_home[rng.choice(len(runs_by_home), p=home_probabilities)]
        recorded_w = home_runs[rng.integers(len(home_runs))]
        if not variants or rng.random() > _SIMULATED_RUN_PROBABILITY:
            return self._perturb_run(recorded_w)
        # Matching the peak power favours the variant that is closest to the recorded appliances.
        target_peak_w = recorded_w.max() * rng.lognormal(0, 0.2)
        candidates_w = [simulate_run(rng) for simulate_run in variants]
        closest_w = min(candidates_w, key=lambda run_w: abs(np.log(run_w.max() / target_peak_w)))
        return self._resample_to_tick(closest_w)

    def _perturb_run(self, run_w: PowerTrace) -> PowerTrace:
        """Return `run_w` with a random piecewise-linear time warp and random gains, to imitate another product."""
        rng = self._rng
        is_multi_stage = len(run_w) * self._tick_s > _MULTI_STAGE_RUN_THRESHOLD_S
        stage_count = rng.integers(2, 7) if is_multi_stage else 1
        knots = np.concatenate([[0], np.sort(rng.random(stage_count - 1)), [1]]) * (len(run_w) - 1)
        warped_durations = np.diff(knots) * rng.lognormal(0, 0.3, stage_count)
        warped_knots = np.concatenate([[0], np.cumsum(warped_durations)])
        source_tick_indices = np.interp(np.arange(warped_knots[-1] + 1), warped_knots, knots).round().astype(np.intp)
        heater_gain = rng.lognormal(0, 0.2 if is_multi_stage or self._steps_per_frame > 1 else 0.1)
        motor_gain = rng.lognormal(0, 0.3) if is_multi_stage else 1
        return _rescale_run(run_w[source_tick_indices], heater_gain, motor_gain)


def _rescale_run(run_w: PowerTrace, heater_gain: float, motor_gain: float) -> PowerTrace:
    """Scale power up to one fifth of the peak by `motor_gain`, and the peak by `heater_gain`, interpolating between."""
    peak_w = run_w.max()
    motor_limit_w = peak_w / 5
    scaled_motor_limit_w = motor_limit_w * min(motor_gain, 4 * heater_gain)  # The cap keeps the mapping increasing.
    return np.interp(run_w, [0, motor_limit_w, peak_w], [0, scaled_motor_limit_w, peak_w * heater_gain])


def _normalise_weights(weights: list[float]) -> NDArray[np.float64]:
    return np.array(weights) / sum(weights)
