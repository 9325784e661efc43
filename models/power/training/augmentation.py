"""Build batches of augmented training days, as the features and targets that the networks take."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from ..features import FEATURE_STATE_SIZE, compute_features
from ..ground_truth import ActivationRule, compute_true_states
from ..homes import LabelledHome
from ..simulation import TICK_S, PowerTrace
from .corpus import decompose_home
from .day_sampling import DaySampler

FRAMES_PER_DAY = 2880
_SAMPLED_FRAME_COUNT = FRAMES_PER_DAY + 1
"""The extra frame supplies the power at the end of a day's last frame."""
_AVERAGING_METER_PROBABILITY = 0.75


@dataclass(frozen=True)
class TrainingDays:
    """The features and targets of a batch of days."""

    features: NDArray[np.float32]
    """The live network's input, as (frames, days, features)."""
    mean_w: NDArray[np.float32]
    """The mean aggregate power, as (frames, days, steps)."""
    on_states: NDArray[np.float32]
    """1 where an appliance is on and 0 elsewhere, as (frames, days, appliances, steps)."""
    power_w: NDArray[np.float32]
    """The mean power of each appliance, as (frames, days, appliances, steps)."""
    label_mask: NDArray[np.float32]
    """1 where an appliance is labelled and 0 where it may be on without a label, with the shape of `on_states`."""
    peak_power_w: NDArray[np.float32]
    """The maximum of `power_w` over a frame and the next frame's first step, as (frames, days, appliances)."""


class TrainingDayBuilder:
    """A random source of `TrainingDays`, made from `homes` and labelled by `rules`."""

    def __init__(
        self,
        homes: list[LabelledHome],
        rules: dict[str, ActivationRule],
        step_s: int,
        steps_per_frame: int,
        rng: Generator,
    ) -> None:
        self._rules = rules
        self._step_s = step_s
        self._steps_per_frame = steps_per_frame
        self._rng = rng
        # The tick is the largest divisor of `step_s` that is at most the simulator's TICK_S.
        min_ticks_per_step = math.ceil(step_s / TICK_S)
        self._ticks_per_step = next(count for count in range(min_ticks_per_step, step_s + 1) if step_s % count == 0)
        tick_s = step_s // self._ticks_per_step
        self._day_sampler = DaySampler(
            [decompose_home(home, rules, tick_s) for home in homes],
            list(rules),
            rng,
            tick_s=tick_s,
            tick_count=_SAMPLED_FRAME_COUNT * steps_per_frame * self._ticks_per_step,
            ticks_per_step=self._ticks_per_step,
            steps_per_frame=steps_per_frame,
        )

    def build_days(self, day_count: int) -> TrainingDays:
        """Sample `day_count` days, and return their features and targets."""
        steps_per_frame = self._steps_per_frame
        mean_w = np.empty((day_count, _SAMPLED_FRAME_COUNT, steps_per_frame), np.float32)
        frame_start_w = np.empty((day_count, _SAMPLED_FRAME_COUNT), np.float32)
        target_shape = (day_count, len(self._rules), _SAMPLED_FRAME_COUNT * steps_per_frame)
        appliance_w = np.full(target_shape, np.nan, np.float32)
        on_states = np.zeros(target_shape, np.float32)
        for day_index in range(day_count):
            sampled_day = self._day_sampler.sample_day()
            metered_w = self._simulate_meter(sampled_day.aggregate_w)
            mean_w[day_index] = _compute_block_means(metered_w, self._ticks_per_step).reshape(-1, steps_per_frame)
            frame_start_w[day_index] = metered_w[:: steps_per_frame * self._ticks_per_step]
            for appliance_index, (name, rule) in enumerate(self._rules.items()):
                if name in sampled_day.appliances_w:
                    step_means_w = _compute_block_means(sampled_day.appliances_w[name], self._ticks_per_step)
                    appliance_w[day_index, appliance_index] = step_means_w
                    on_states[day_index, appliance_index] = compute_true_states(step_means_w, rule, self._step_s)

        # Each day is treated as one meter, and the frames are interleaved in time-major order.
        mean_w = np.ascontiguousarray(mean_w[:, :-1].swapaxes(0, 1))
        features = compute_features(
            meter_indices=np.tile(np.arange(day_count, dtype=np.int32), FRAMES_PER_DAY),
            is_segment_start=np.arange(FRAMES_PER_DAY * day_count) < day_count,
            mean_w=mean_w.reshape(-1, steps_per_frame),
            end_w=frame_start_w[:, 1:].T.ravel(),
            frame_s=float(self._step_s * steps_per_frame),
            state=np.zeros((day_count, FEATURE_STATE_SIZE), np.float32),
        )

        def to_time_major(target: NDArray[np.generic]) -> NDArray[np.float32]:
            target_by_frame = target.reshape(day_count, -1, _SAMPLED_FRAME_COUNT, steps_per_frame)
            return np.moveaxis(target_by_frame, 2, 0).astype(np.float32, order="C")

        power_w = to_time_major(np.nan_to_num(appliance_w))
        return TrainingDays(
            features=features.reshape(FRAMES_PER_DAY, day_count, -1),
            mean_w=mean_w,
            on_states=to_time_major(on_states)[:-1],
            power_w=power_w[:-1],
            label_mask=to_time_major(np.isfinite(appliance_w))[:-1],
            peak_power_w=np.maximum(power_w[:-1].max(axis=-1), power_w[1:, ..., 0]),
        )

    def _simulate_meter(self, power_w: PowerTrace) -> PowerTrace:
        """Downsample `power_w` to a random reading interval, and forward-fill the readings to every tick."""
        rng = self._rng
        ticks_per_step = self._ticks_per_step
        interval_choices = [1, min(2, ticks_per_step), ticks_per_step, 2 * ticks_per_step]
        ticks_per_reading = rng.choice(interval_choices, p=[0.3, 0.1, 0.5, 0.1])
        padded_w = np.pad(power_w, (0, -len(power_w) % ticks_per_reading), "edge")
        if rng.random() < _AVERAGING_METER_PROBABILITY:
            readings_w = _compute_block_means(padded_w, ticks_per_reading)
            return np.repeat(readings_w, ticks_per_reading)[: len(power_w)]
        # The other meters report instantaneous values, at times that are not aligned with the model's steps.
        phase_ticks = rng.integers(ticks_per_reading)
        readings_w = padded_w[phase_ticks::ticks_per_reading]
        return np.roll(np.repeat(readings_w, ticks_per_reading), phase_ticks)[: len(power_w)]


def _compute_block_means(power_w: PowerTrace, block_size: int) -> PowerTrace:
    """Return the mean of every `block_size` consecutive samples of `power_w`."""
    return power_w.reshape(-1, block_size) @ np.full(block_size, 1 / block_size, power_w.dtype)
