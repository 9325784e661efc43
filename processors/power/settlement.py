"""Convert the backward model's scores to appliance power and runs, and confirm or retract every live `on` event.

A settled run confirms the first live run that overlaps it. Any other live run is retracted: either the appliance was
off, or the live run was part of a settled run that had already started.
"""

from typing import Annotated, Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ..core.readings import SettledSteps
from .resampling import UNCOVERED_OFFSET
from .state import SettledRuns
from .switch_detection import DecisionPolicies, calibrate_confidence
from .windows import Windows

RUN_RESULT_DTYPE = np.dtype(
    [
        ("meter", "i4"),
        ("appliance", "i2"),
        ("is_retracted", "?"),
        ("is_cut_short", "?"),
        ("start_ms", "i8"),
        ("end_ms", "i8"),
        ("related_ms", "i8"),  # the live event that a run confirms, or the run that a retracted one was part of
        ("energy_kwh", "f8"),
        ("confidence", "f8"),
    ]
)
RunResults = Annotated[Any, RUN_RESULT_DTYPE]

_PROBABILITY_MARGIN = 1e-4
"""The minimum distance of a probability from 0 and 1, which keeps its log-odds finite."""


@njit(cache=True, error_model="numpy", nogil=True)
def settle_runs(
    windows: Windows,
    scores: NDArray[np.float32],
    step_ms: int,
    policies: DecisionPolicies,
    runs: SettledRuns,
    suppressed_until_ms: NDArray[np.int64],
) -> tuple[RunResults, SettledSteps]:
    """Return the runs that ended or were retracted in the settling frames of `windows`, and those frames' steps.

    `scores` is (frames, windows, 2 x labels): the log-odds of each appliance and step, and then their kW.
    """
    frame_count = windows.frame_count
    settle_frame_count = windows.settle_frame_count
    mean_w = windows.mean_w
    offset_ms = windows.offset_ms
    live_logits = windows.live_logits
    appliance_count = len(policies)
    steps_per_frame = mean_w.shape[2]
    label_count = appliance_count * steps_per_frame

    capacity = settle_frame_count.sum() * steps_per_frame
    row_indices = np.empty(capacity, np.int32)
    start_ms = np.empty(capacity, np.int64)
    aggregate_w = np.empty(capacity, np.float32)
    is_on = np.zeros((capacity, appliance_count), np.bool_)
    power_w = np.zeros((capacity, appliance_count), np.float32)
    trigger_index = np.empty(capacity, np.int64)
    results = np.empty(2 * appliance_count * (capacity + len(frame_count)), RUN_RESULT_DTYPE)

    def write_result(
        result_index: int, row_index: int, appliance_index: int, is_retracted: bool, end_ms: int, is_cut_short: bool
    ) -> None:
        result = results[result_index]
        run = runs[row_index, appliance_index]
        result.meter = row_index
        result.appliance = appliance_index
        result.is_retracted = is_retracted
        result.is_cut_short = is_cut_short
        result.end_ms = end_ms
        if is_retracted:
            result.start_ms = run.live_start_ms
            result.related_ms = run.overlapping_start_ms
            result.energy_kwh = 0.0
        else:
            result.start_ms = run.start_ms
            result.related_ms = run.confirmed_event_ms
            result.energy_kwh = np.rint(run.energy_wh * 1000) / 1e6
        raw_probability = run.max_live_probability if is_retracted else run.mean_probability
        probability = min(max(raw_probability, _PROBABILITY_MARGIN), 1 - _PROBABILITY_MARGIN)
        log_odds = np.log(probability / (1 - probability))
        result.confidence = calibrate_confidence(log_odds, policies[appliance_index].run_scaling)

    def close_runs(
        result_index: int,
        row_index: int,
        appliance_index: int,
        is_settled_on: bool,
        is_live_on: bool,
        end_ms: int,
        is_cut_short: bool,
    ) -> int:
        """End the settled run unless `is_settled_on`, and the live run unless `is_live_on`. Return the result count."""
        run = runs[row_index, appliance_index]
        if run.start_ms and not is_settled_on:
            write_result(result_index, row_index, appliance_index, False, end_ms, is_cut_short)
            result_index += 1
            run.start_ms = 0
            run.confirmed_event_ms = 0
            run.energy_wh = 0
            run.mean_probability = 0
            run.step_count = 0
        if run.live_start_ms and not is_live_on:
            if not run.is_live_confirmed:
                write_result(result_index, row_index, appliance_index, True, end_ms, is_cut_short)
                result_index += 1
            run.live_start_ms = 0
            run.overlapping_start_ms = 0
            run.is_live_confirmed = 0
            run.max_live_probability = 0
        return result_index

    step_count = 0
    result_count = 0
    for window_index in range(len(frame_count)):
        row_index = windows.meter[window_index]
        window_trigger_index = windows.trigger_index[window_index]
        step_start_ms = windows.start_ms[window_index] - step_ms
        oldest_age = frame_count[window_index] - 1
        for frame_age in range(oldest_age, oldest_age - settle_frame_count[window_index], -1):
            for step_index in range(steps_per_frame):
                step_start_ms += step_ms
                time_ms = step_start_ms + offset_ms[window_index, frame_age, step_index]
                if (
                    offset_ms[window_index, frame_age, step_index] == UNCOVERED_OFFSET
                    or time_ms <= suppressed_until_ms[row_index]
                ):
                    continue

                # Threshold each appliance's score, and compute the scale that caps their total at `imported_w`.
                predicted_w = 0.0
                for appliance_index in range(appliance_count):
                    policy = policies[appliance_index]
                    label_index = appliance_index * steps_per_frame + step_index
                    threshold = (
                        policy.settled_off_below
                        if runs[row_index, appliance_index].start_ms
                        else policy.settled_on_above
                    )
                    if scores[frame_age, window_index, label_index] > threshold:
                        is_on[step_count, appliance_index] = True
                        power_w[step_count, appliance_index] = max(
                            1000 * scores[frame_age, window_index, label_count + label_index], 0
                        )
                        predicted_w += power_w[step_count, appliance_index]
                imported_w = max(mean_w[window_index, frame_age, step_index], 0)
                scale = imported_w / predicted_w * (1 - 1e-6) if predicted_w > imported_w else 1.0

                # Extend or end each appliance's settled run and live run, and match the two.
                for appliance_index in range(appliance_count):
                    run = runs[row_index, appliance_index]
                    label_index = appliance_index * steps_per_frame + step_index
                    is_settled_on = is_on[step_count, appliance_index]
                    is_live_on = live_logits[window_index, frame_age, label_index] & 1 == 1
                    result_count = close_runs(
                        result_count, row_index, appliance_index, is_settled_on, is_live_on, time_ms, False
                    )
                    if not is_settled_on and not is_live_on:
                        continue
                    probability = 1 / (1 + np.exp(-scores[frame_age, window_index, label_index]))
                    if is_settled_on:
                        power_w[step_count, appliance_index] *= scale
                        run.start_ms = run.start_ms or time_ms
                        run.step_count += 1
                        run.energy_wh += power_w[step_count, appliance_index] * step_ms / 3.6e6
                        run.mean_probability += (probability - run.mean_probability) / run.step_count
                    if is_live_on:
                        run.live_start_ms = run.live_start_ms or time_ms
                        run.max_live_probability = max(run.max_live_probability, probability)
                    if is_settled_on and is_live_on:
                        run.overlapping_start_ms = run.overlapping_start_ms or run.start_ms
                        if not run.confirmed_event_ms and not run.is_live_confirmed:
                            run.confirmed_event_ms = run.live_start_ms
                            run.is_live_confirmed = 1

                row_indices[step_count] = row_index
                start_ms[step_count] = step_start_ms
                aggregate_w[step_count] = mean_w[window_index, frame_age, step_index]
                trigger_index[step_count] = window_trigger_index
                step_count += 1

        if windows.is_final[window_index]:
            for appliance_index in range(appliance_count):
                result_count = close_runs(
                    result_count, row_index, appliance_index, False, False, step_start_ms + step_ms, True
                )

    steps = SettledSteps(
        row_indices[:step_count],
        start_ms[:step_count],
        aggregate_w[:step_count],
        is_on[:step_count],
        power_w[:step_count],
        trigger_index[:step_count],
    )
    return results[:result_count], steps
