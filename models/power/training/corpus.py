"""Decompose recorded homes into appliance runs and the residual load."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..ground_truth import ActivationRule, find_runs
from ..homes import LabelledHome
from ..simulation import PowerTrace

_MAX_FORWARD_FILL_MS = 120_000
_RUN_MARGIN_S = 30
_CYCLING_ON_FRACTION = 0.15
"""An appliance that is on for more than this fraction of the time is sampled by the day instead of by the run."""
_MAX_RUN_LENGTH_IN_MEDIANS = 6
_MIN_RUN_PEAK_IN_MEDIANS = 0.25
_ARTEFACT_EDGE_W = 35
_ARTEFACT_POWER_W = 600


@dataclass(frozen=True)
class DecomposedHome:
    """One home with one sample per tick, and with the gaps in its aggregate removed."""

    aggregate_w: PowerTrace
    appliances_w: dict[str, PowerTrace]
    """The power of each labelled appliance, with NaN where its submeter has a gap."""
    residual_w: PowerTrace
    """The aggregate power without the labelled appliances."""
    runs_by_appliance: dict[str, list[PowerTrace]]
    cycling_appliances: set[str]
    """The appliances that are sampled by the day. They have no entry in `runs_by_appliance`."""


class _TickAssignment(NamedTuple):
    """The rows of a home that have an aggregate reading, and the tick of each one after gaps are removed."""

    row_indices: NDArray[np.intp]
    ticks: NDArray[np.int64]


def decompose_home(home: LabelledHome, rules: dict[str, ActivationRule], tick_s: int) -> DecomposedHome:
    """Resample `home` to `tick_s`, and separate the appliances in `rules` from the residual load."""
    assignment = _assign_rows_to_ticks(home, tick_s)
    aggregate_w = _resample_to_ticks(home.aggregate_w, assignment)
    appliances_w = {
        name: _resample_to_ticks(home.appliances_w[name], assignment) for name in rules if name in home.appliances_w
    }
    margin_ticks = math.ceil(_RUN_MARGIN_S / tick_s)
    runs_by_appliance = {}
    cycling_appliances = set()
    for name, power_w in appliances_w.items():
        run_ranges = find_runs(power_w, rules[name], tick_s)
        on_tick_count = np.diff(run_ranges).sum()
        if on_tick_count > _CYCLING_ON_FRACTION * len(power_w) or name == "fridge":
            cycling_appliances.add(name)
        elif len(run_ranges):
            runs_by_appliance[name] = _extract_runs(power_w, run_ranges, margin_ticks)
    return DecomposedHome(
        aggregate_w=aggregate_w,
        appliances_w=appliances_w,
        residual_w=_compute_residual(aggregate_w, list(appliances_w.values()), margin_ticks),
        runs_by_appliance=runs_by_appliance,
        cycling_appliances=cycling_appliances,
    )


def _extract_runs(power_w: PowerTrace, run_ranges: NDArray[np.intp], margin_ticks: int) -> list[PowerTrace]:
    """Return the power above standby in each of `run_ranges`, extended by `margin_ticks` on both sides.

    Outliers are dropped: a stuck submeter produces very long runs, and an idle appliance produces very low peaks.
    """
    peaks_w = [np.nanmax(power_w[start_index:stop_index]) for start_index, stop_index in run_ranges]
    max_length = _MAX_RUN_LENGTH_IN_MEDIANS * np.median(np.diff(run_ranges))
    min_peak_w = _MIN_RUN_PEAK_IN_MEDIANS * np.median(peaks_w)
    standby_w = np.nanmedian(power_w)
    runs_w = []
    for (start_index, stop_index), peak_w in zip(run_ranges, peaks_w, strict=True):
        if stop_index - start_index <= max_length and peak_w >= min_peak_w:
            run_w = power_w[max(start_index - margin_ticks, 0) : stop_index + margin_ticks]
            runs_w.append(np.nan_to_num(run_w - standby_w).clip(0))
    return runs_w


def _assign_rows_to_ticks(home: LabelledHome, tick_s: int) -> _TickAssignment:
    """Assign a tick to each aggregate reading. A gap over _MAX_FORWARD_FILL_MS is shortened to the median interval."""
    row_indices = np.flatnonzero(np.isfinite(home.aggregate_w))
    intervals_ms = np.diff(home.time_ms[row_indices], prepend=home.time_ms[row_indices[0]])
    intervals_ms[intervals_ms > _MAX_FORWARD_FILL_MS] = min(np.median(intervals_ms), _MAX_FORWARD_FILL_MS)
    return _TickAssignment(row_indices, ticks=np.cumsum(intervals_ms) // (tick_s * 1000))


def _resample_to_ticks(power_w: PowerTrace, assignment: _TickAssignment) -> PowerTrace:
    """Return the mean of `power_w` in each tick, forward-filled over the ticks that have no reading."""
    reading_counts = np.bincount(assignment.ticks)
    has_reading = reading_counts > 0
    sums_w = np.bincount(assignment.ticks, weights=power_w[assignment.row_indices])
    means_w = sums_w[has_reading] / reading_counts[has_reading]
    return means_w.astype(np.float32)[np.cumsum(has_reading) - 1]


def _compute_residual(aggregate_w: PowerTrace, appliances_w: list[PowerTrace], margin_ticks: int) -> PowerTrace:
    """Return `aggregate_w` minus the sum of `appliances_w`.

    Submeters lag the mains and have a gain error, so the subtraction leaves artefacts at every edge and under every
    heater. Within `margin_ticks` of those, the last unaffected value is forward-filled.
    """
    labelled_w = np.nansum([np.zeros_like(aggregate_w), *appliances_w], axis=0)
    is_edge = np.abs(np.diff(labelled_w, prepend=labelled_w[0])) > _ARTEFACT_EDGE_W
    is_artefact = is_edge | (labelled_w > _ARTEFACT_POWER_W)
    is_near_artefact = np.convolve(is_artefact, np.ones(2 * margin_ticks + 1))[margin_ticks:-margin_ticks] > 0
    last_unaffected_ticks = np.maximum.accumulate(np.where(is_near_artefact, 0, np.arange(len(is_near_artefact))))
    return np.maximum(aggregate_w - labelled_w, 0)[last_unaffected_ticks]
