"""Run the power stage's kernels and models over the readings of many meters."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...models.power.bundle import ApplianceConfig
from ...models.power.model import PowerModel
from ...schemas.events import ApplianceEvent, make_event
from ...schemas.runs import ApplianceRun, make_run
from ..core.readings import END_OF_STREAM_MS, PowerReadings, ReleasedReadings, SettledSteps
from ..core.state_table import StateTable
from .ordering import TimestampOutliers, drain_pending_readings, reorder_readings
from .resampling import GAP_DTYPE, Frames, Gaps, resample_to_frames
from .settings import PowerSettings
from .settlement import settle_runs
from .state import PowerLayout
from .switch_detection import APPLIANCE_STATES, DECISION_POLICY_DTYPE, DecisionPolicies, Switches, find_switches
from .windows import Windows, collect_windows


class LiveInference(NamedTuple):
    """The live model's output for one batch of readings."""

    switches: Switches
    """The input of `PowerEngine.build_events`."""
    windows: Windows
    """The input of `PowerEngine.settle_windows`, which requires each meter's windows in time order."""
    released_readings: ReleasedReadings
    frames: Frames
    on_bitmask: NDArray[np.uint32]
    """For each frame, one bit per appliance, set if the appliance was on in any step of the frame."""


class PowerResult(NamedTuple):
    live: LiveInference
    status_codes: NDArray[np.uint8]
    """The status code of each input reading."""
    timestamp_outliers: TimestampOutliers


class PowerEngine:
    """Holds the power state of a partition's meters. A reading's `meter` is a row index of `table`."""

    def __init__(self, model: PowerModel, settings: PowerSettings) -> None:
        manifest = model.manifest
        self.layout = PowerLayout(
            model=model.id,
            appliances=model.appliance_names,
            pending_size=math.ceil(settings.grace_s) + 2,
            recurrent_state_size=model.recurrent_state_size,
            steps_per_frame=manifest.steps_per_frame,
            window_frames=manifest.window_frames,
            live_logits_size=model.live_logits_size,
        )
        self.table = StateTable(self.layout.build_row_dtype())
        self._model = model
        self._step_ms = manifest.step_s * 1000
        self._grace_ms = round(settings.grace_s * 1000)
        self._max_gap_ms = round(settings.max_gap_s * 1000)
        self._max_ahead_ms = round(settings.max_ahead_s * 1000)
        self._policies = _build_policies(manifest.appliances)

    def process_readings(self, readings: PowerReadings) -> PowerResult:
        """Reorder and resample `readings`, and run the live model on the frames that they complete."""
        rows = self.table.rows
        status_codes, released_readings, outliers = reorder_readings(
            readings,
            rows["ordering"],
            rows["pending_ms"],
            rows["pending_w"],
            self._grace_ms,
            self._max_gap_ms,
            self._max_ahead_ms,
        )
        frames, gaps = self._resample_readings(released_readings)
        return PowerResult(self._run_live_model(released_readings, frames, gaps), status_codes, outliers)

    def flush_meters(self, meter_ids: Sequence[str]) -> LiveInference:
        """End the open runs and windows of `meter_ids`, as at a gap. These meters must receive no further readings."""
        row_indices = self.table.get_or_create_rows(meter_ids)
        rows = self.table.rows
        released_readings = drain_pending_readings(row_indices, rows)
        gaps = np.zeros(len(row_indices), GAP_DTYPE)
        gaps["meter"] = row_indices
        gaps["start_ms"] = gaps["end_ms"] = rows["ordering"]["max_time_ms"][row_indices]
        gaps["trigger_index"] = np.flatnonzero(released_readings["time_ms"] == END_OF_STREAM_MS)
        empty_frames, _ = self._resample_readings(released_readings[:0])
        return self._run_live_model(released_readings, empty_frames, gaps)

    def build_events(self, live_inference: LiveInference) -> list[ApplianceEvent]:
        meter_ids = self.table.ids
        appliances = self.layout.appliances
        return [
            make_event(
                meter_ids[row_index],
                appliances[appliance_index],
                APPLIANCE_STATES[state_index],
                *event_fields,
                model=self.layout.model,
            )
            for row_index, appliance_index, state_index, *event_fields in live_inference.switches.tolist()
        ]

    def settle_windows(self, windows: Windows) -> tuple[list[ApplianceRun], SettledSteps]:
        """Run the backward model on `windows`, and return the ended runs and the settled steps.

        This method shares no field with `process_readings`, so both may run concurrently while `table` does not grow.
        """
        rows = self.table.rows
        meter_ids = self.table.ids
        appliances = self.layout.appliances
        scores = self._model.run_backward_model(windows.mean_w, windows.live_logits, windows.frame_count)
        run_results, steps = settle_runs(
            windows, scores, self._step_ms, self._policies, rows["settled_runs"], rows["suppressed_until_ms"]
        )
        runs = [
            make_run(meter_ids[row_index], appliances[appliance_index], *run_fields, model=self.layout.model)
            for row_index, appliance_index, *run_fields in run_results.tolist()
        ]
        return runs, steps

    def _resample_readings(self, released_readings: ReleasedReadings) -> tuple[Frames, Gaps]:
        rows = self.table.rows
        return resample_to_frames(
            released_readings, rows["step"], rows["frame_w"], rows["frame_offset_ms"], self._step_ms, self._max_gap_ms
        )

    def _run_live_model(self, released_readings: ReleasedReadings, frames: Frames, gaps: Gaps) -> LiveInference:
        rows = self.table.rows
        scores = self._model.run_live_model(
            frames.meter, frames.is_segment_start, frames.mean_w, frames.end_w, rows["recurrent_state"]
        )
        switches, live_logits, on_bitmask = find_switches(
            frames, gaps, scores, self._step_ms, self._policies, rows["live_runs"], rows["suppressed_until_ms"]
        )
        windows = collect_windows(
            frames,
            live_logits,
            gaps,
            self._step_ms * self.layout.steps_per_frame,
            rows["window"],
            rows["window_w"],
            rows["window_offset_ms"],
            rows["window_logits"],
        )
        return LiveInference(switches, windows, released_readings, frames, on_bitmask)


def _build_policies(appliances: Sequence[ApplianceConfig]) -> DecisionPolicies:
    policies = []
    for appliance in appliances:
        thresholds = appliance.on_above, appliance.off_below, appliance.settled_on_above, appliance.settled_off_below
        log_odds = [math.log(probability / (1 - probability)) for probability in thresholds]
        policies.append((*log_odds, appliance.on_scaling, appliance.off_scaling, appliance.run_scaling))
    return np.array(policies, DECISION_POLICY_DTYPE)
