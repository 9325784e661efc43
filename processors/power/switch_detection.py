"""Convert the live model's scores to on and off events, with hysteresis."""

from typing import Annotated, Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from ...models.power.features import LOG_ODDS_RANGE
from .resampling import UNCOVERED_OFFSET, Frames, Gaps
from .state import LiveRuns

APPLIANCE_STATES = ("off", "on", "unknown")
_OFF, _ON, _UNKNOWN = range(3)
_MAX_INT8 = 127

SWITCH_DTYPE = np.dtype(
    [
        ("meter", "i4"),
        ("appliance", "i2"),
        ("state", "i2"),  # an index of APPLIANCE_STATES
        ("time_ms", "i8"),
        ("detected_ms", "i8"),
        ("power_w", "f8"),
        ("confidence", "f8"),
    ]
)
Switches = Annotated[Any, SWITCH_DTYPE]

DECISION_POLICY_DTYPE = np.dtype(
    [
        # Thresholds, as log-odds.
        ("on_above", "f8"),
        ("off_below", "f8"),
        ("settled_on_above", "f8"),
        ("settled_off_below", "f8"),
        # Platt scalings, as a slope and an offset.
        ("on_scaling", "f8", (2,)),
        ("off_scaling", "f8", (2,)),
        ("run_scaling", "f8", (2,)),
    ]
)
DecisionPolicies = Annotated[Any, DECISION_POLICY_DTYPE]
"""(appliances,)"""


@njit(cache=True, nogil=True, error_model="numpy")
def calibrate_confidence(log_odds: float, scaling: NDArray[np.float64]) -> float:
    """Apply the Platt `scaling` to `log_odds`, and return the probability rounded to three decimals."""
    return np.rint(1000 / (1 + np.exp(-scaling[0] * log_odds - scaling[1]))) / 1000


@njit(cache=True, nogil=True, error_model="numpy")
def find_switches(
    frames: Frames,
    gaps: Gaps,
    scores: NDArray[np.float32],
    step_ms: int,
    policies: DecisionPolicies,
    runs: LiveRuns,
    suppressed_until_ms: NDArray[np.int64],
) -> tuple[Switches, NDArray[np.int8], NDArray[np.uint32]]:
    """Return the switches in `frames`, and each frame's quantized logits and bitmask of the appliances that are on.

    A row of `scores` holds the log-odds of each appliance and step, then each appliance's kW, and then values that are
    passed on to the backward model. The lowest bit of a quantized log-odds is set if the appliance was published as on.
    """
    row_indices = frames.meter
    start_ms = frames.start_ms
    offset_ms = frames.offset_ms
    closed_ms = frames.closed_ms
    appliance_count = len(policies)
    steps_per_frame = offset_ms.shape[1]
    label_count = appliance_count * steps_per_frame
    switches = np.empty(len(row_indices) * label_count + len(gaps) * appliance_count, SWITCH_DTYPE)
    live_logits = np.empty((len(row_indices), scores.shape[1] - appliance_count), np.int8)
    on_bitmask = np.zeros(len(row_indices), np.uint32)

    def write_switch(
        switch_index: int, row_index: int, appliance_index: int, state: int, time_ms: int, detected_ms: int
    ) -> None:
        """Write switch `switch_index` from the run of `appliance_index`. Start the run if `state` is _ON, or end it."""
        switch = switches[switch_index]
        run = runs[row_index, appliance_index]
        switch.meter = row_index
        switch.appliance = appliance_index
        switch.state = state
        switch.time_ms = time_ms
        switch.detected_ms = detected_ms
        switch.power_w = np.rint(run.power_w)
        switch.confidence = np.rint(run.confidence * 1000.0) / 1000
        if state == _ON:
            run.since_ms = time_ms
        else:
            run.since_ms = 0
            run.power_w = 0
            run.confidence = 0

    switch_count = 0
    gap_index = 0
    for frame_index in range(len(row_indices) + 1):
        while gap_index < len(gaps) and gaps[gap_index].frame_index == frame_index:
            gap = gaps[gap_index]
            for appliance_index in range(appliance_count):
                if runs[gap.meter, appliance_index].since_ms:
                    write_switch(switch_count, gap.meter, appliance_index, _UNKNOWN, gap.start_ms, gap.end_ms)
                    switch_count += 1
            gap_index += 1
        if frame_index == len(row_indices):
            break

        row_index = row_indices[frame_index]
        for step_index in range(steps_per_frame):
            time_ms = start_ms[frame_index] + step_index * step_ms + offset_ms[frame_index, step_index]
            can_publish = (
                offset_ms[frame_index, step_index] != UNCOVERED_OFFSET and time_ms > suppressed_until_ms[row_index]
            )
            for appliance_index in range(appliance_count):
                run = runs[row_index, appliance_index]
                policy = policies[appliance_index]
                label_index = appliance_index * steps_per_frame + step_index
                log_odds = scores[frame_index, label_index]
                if can_publish and run.since_ms and log_odds < policy.off_below:
                    run.power_w = 0
                    run.confidence = calibrate_confidence(-log_odds, policy.off_scaling)
                    write_switch(switch_count, row_index, appliance_index, _OFF, time_ms, closed_ms[frame_index])
                    switch_count += 1
                elif can_publish and not run.since_ms and log_odds > policy.on_above:
                    run.power_w = max(1000 * scores[frame_index, label_count + appliance_index], 0)
                    run.confidence = calibrate_confidence(log_odds, policy.on_scaling)
                    write_switch(switch_count, row_index, appliance_index, _ON, time_ms, closed_ms[frame_index])
                    switch_count += 1
                is_on = run.since_ms != 0
                quantized_log_odds = int(np.rint(min(max(log_odds / LOG_ODDS_RANGE, -1), 1) * _MAX_INT8))
                live_logits[frame_index, label_index] = quantized_log_odds & ~1 | is_on
                on_bitmask[frame_index] |= is_on << appliance_index
        for column_index in range(label_count, live_logits.shape[1]):
            live_logits[frame_index, column_index] = np.rint(
                scores[frame_index, column_index + appliance_count] * _MAX_INT8
            )
    return switches[:switch_count], live_logits, on_bitmask
