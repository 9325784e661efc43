"""Accuracy metrics of a power model: matching of predictions against submeters, and pooling over homes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.events import ApplianceEvent
from ...schemas.runs import ApplianceRun
from ...schemas.times import to_epoch_ms
from .bundle import PowerManifest
from .ground_truth import ActivationRule, compute_true_states
from .homes import LabelledHome, compute_median_interval_s

DetectionKind = Literal["on", "off", "run"]

MetricsByAppliance = dict[str, dict[str, float]]
"""Metric values, keyed by appliance name or ALL_APPLIANCES, and then by metric name."""

ALL_APPLIANCES = "all"

_EVENT_TOLERANCE_MS = 60_000
_MIN_RUN_OVERLAP_FRACTION = 0.5
_CALIBRATION_BIN_COUNT = 10
_DAILY_RATE_METRICS = ("false events a day", "false runs a day")
_CALIBRATION_METRICS = ("event calibration error", "run calibration error")


class CalibrationSample(NamedTuple):
    """The confidence of one event or run, and whether it matched the ground truth."""

    kind: DetectionKind
    confidence: float
    is_correct: bool


@dataclass
class ApplianceScore:
    """The counts from which one appliance's metrics are computed. Adding two scores pools their homes."""

    step_count: int = 0
    duration_days: float = 0
    true_on_steps: int = 0
    live_on_steps: int = 0
    live_true_positives: int = 0
    settled_on_steps: int = 0
    settled_true_positives: int = 0
    true_power_sum_w: float = 0
    predicted_power_sum_w: float = 0
    absolute_error_sum_w: float = 0
    true_run_count: int = 0
    on_event_count: int = 0
    false_event_count: int = 0
    false_run_count: int = 0
    detection_delays_s: list[float] = field(default_factory=list)
    """For each detected true run, the time from its start to the `detected_at` of its first `on` event."""
    calibration_samples: list[CalibrationSample] = field(default_factory=list)

    def __add__(self, other: "ApplianceScore") -> "ApplianceScore":
        return ApplianceScore(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def measures(self) -> dict[str, float]:
        """Return the metrics by name. A metric whose denominator is zero is NaN."""
        power_sum_error_w = abs(self.predicted_power_sum_w - self.true_power_sum_w)
        median_delay_s = float(np.median(self.detection_delays_s)) if self.detection_delays_s else np.nan
        event_samples = [sample for sample in self.calibration_samples if sample.kind != "run"]
        run_samples = [sample for sample in self.calibration_samples if sample.kind == "run"]
        return {
            "live F1": compute_f1(self.live_true_positives, self.live_on_steps, self.true_on_steps),
            "settled F1": compute_f1(self.settled_true_positives, self.settled_on_steps, self.true_on_steps),
            "always-on F1": compute_f1(self.true_on_steps, self.step_count, self.true_on_steps),
            "MAE (W)": _divide_or_nan(self.absolute_error_sum_w, self.step_count),
            "always-off MAE (W)": _divide_or_nan(self.true_power_sum_w, self.step_count),
            "energy error": _divide_or_nan(power_sum_error_w, self.true_power_sum_w),
            "event F1": compute_f1(len(self.detection_delays_s), self.on_event_count, self.true_run_count),
            "median delay (s)": median_delay_s,
            "false events a day": _divide_or_nan(self.false_event_count, self.duration_days),
            "false runs a day": _divide_or_nan(self.false_run_count, self.duration_days),
            "event calibration error": _compute_calibration_error(event_samples),
            "run calibration error": _compute_calibration_error(run_samples),
        }


def compute_f1(true_positive_count: int, predicted_positive_count: int, actual_positive_count: int) -> float:
    """Return the F1 score, or NaN if there are neither predicted nor actual positives."""
    return _divide_or_nan(2 * true_positive_count, predicted_positive_count + actual_positive_count)


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else np.nan


def _compute_calibration_error(samples: Sequence[CalibrationSample]) -> float:
    """Return the expected calibration error of `samples`, over _CALIBRATION_BIN_COUNT equal-width confidence bins."""
    confidences = np.array([sample.confidence for sample in samples])
    is_correct = np.array([sample.is_correct for sample in samples])
    bin_indices = np.minimum(confidences * _CALIBRATION_BIN_COUNT, _CALIBRATION_BIN_COUNT - 1).astype(np.intp)
    error_by_bin = np.bincount(bin_indices, weights=confidences - is_correct)
    return _divide_or_nan(float(np.abs(error_by_bin).sum()), len(samples))


def pool_appliance_metrics(scores_by_home: Iterable[Mapping[str, ApplianceScore]]) -> MetricsByAppliance:
    """Sum each appliance's counts over `scores_by_home`, and return its metrics, followed by those of ALL_APPLIANCES.

    For ALL_APPLIANCES, daily rates are summed, calibration errors are computed from the pooled samples, and the other
    metrics are macro-averaged over the appliances that were ever on.
    """
    pooled_scores: dict[str, ApplianceScore] = {}
    for home_scores in scores_by_home:
        for appliance_name, score in home_scores.items():
            pooled_scores[appliance_name] = pooled_scores.get(appliance_name, ApplianceScore()) + score
    metrics_by_appliance = {appliance_name: score.measures() for appliance_name, score in pooled_scores.items()}
    active_appliances = [appliance_name for appliance_name, score in pooled_scores.items() if score.true_on_steps]

    overall_metrics = sum(pooled_scores.values(), ApplianceScore()).measures()
    for metric_name in overall_metrics:
        if metric_name in _CALIBRATION_METRICS:
            continue
        is_daily_rate = metric_name in _DAILY_RATE_METRICS
        appliance_names = pooled_scores if is_daily_rate else active_appliances
        metric_values = [metrics_by_appliance[appliance_name][metric_name] for appliance_name in appliance_names]
        metric_values = [value for value in metric_values if not np.isnan(value)]
        if metric_values:
            overall_metrics[metric_name] = (
                sum(metric_values) if is_daily_rate else sum(metric_values) / len(metric_values)
            )
    return metrics_by_appliance | {ALL_APPLIANCES: overall_metrics}


class ResampledHome(NamedTuple):
    """A home's mean power in each step that has an aggregate reading. All arrays are aligned with `time_ms`."""

    time_ms: NDArray[np.int64]
    aggregate_w: NDArray[np.float64]
    appliances_w: dict[str, NDArray[np.float64]]
    row_interval_s: float
    """The duration that one row represents, which is several steps if the meter is slower than the step."""


class SettledPredictions(NamedTuple):
    """A model's settled output for one home. `is_on` and `power_w` have the shape (steps, appliances)."""

    start_ms: NDArray[np.int64]
    is_on: NDArray[np.bool_]
    power_w: NDArray[np.float32]


class _GroundTruth(NamedTuple):
    """One appliance's submetered power and state, without the rows in which the submeter has a gap."""

    time_ms: NDArray[np.int64]
    power_w: NDArray[np.float64]
    is_on: NDArray[np.bool_]

    def find_rows(self, start_ms: int, end_ms: int) -> slice:
        """Return the rows with `start_ms <= time_ms < end_ms`."""
        start_index, stop_index = self.time_ms.searchsorted([start_ms, end_ms])
        return slice(start_index, stop_index)


def resample_home(home: LabelledHome, step_s: int, appliance_names: Iterable[str]) -> ResampledHome:
    """Return the mean per `step_s` of the aggregate power, and of each of `appliance_names` that `home` labels."""
    step_ms = step_s * 1000
    has_aggregate = np.isfinite(home.aggregate_w)
    time_ms, step_indices = np.unique(home.time_ms[has_aggregate] // step_ms * step_ms, return_inverse=True)
    readings_per_step = np.bincount(step_indices)

    def compute_step_means(power_w: NDArray[np.float32]) -> NDArray[np.float64]:
        return np.bincount(step_indices, weights=power_w[has_aggregate]) / readings_per_step

    return ResampledHome(
        time_ms=time_ms,
        aggregate_w=compute_step_means(home.aggregate_w),
        appliances_w={
            name: compute_step_means(home.appliances_w[name]) for name in appliance_names if name in home.appliances_w
        },
        row_interval_s=compute_median_interval_s(time_ms) if len(time_ms) > 1 else float(step_s),
    )


def score_predictions(
    home: ResampledHome,
    manifest: PowerManifest,
    events: Sequence[ApplianceEvent],
    runs: Sequence[ApplianceRun],
    settled_predictions: SettledPredictions,
) -> dict[str, ApplianceScore]:
    """Return the score of each appliance of `manifest` that `home` labels.

    `events`, `runs` and `settled_predictions` are the model's complete output for `home`, in which every `on` event is
    followed by an `off` or `unknown` event. Steps without a prediction count as predicted off.
    """
    scores = {}
    for appliance_index, appliance in enumerate(manifest.appliances):
        if appliance.name not in home.appliances_w:
            continue
        ground_truth = _build_ground_truth(home, appliance.name, appliance.rule)
        score = ApplianceScore(
            step_count=len(ground_truth.is_on),
            duration_days=len(ground_truth.is_on) * home.row_interval_s / 86_400,
            true_on_steps=int(ground_truth.is_on.sum()),
        )
        _score_events(score, ground_truth, [event for event in events if event.appliance == appliance.name])
        _score_settled_steps(score, ground_truth, settled_predictions, appliance_index, step_ms=manifest.step_s * 1000)
        _score_runs(score, ground_truth, [run for run in runs if run.appliance == appliance.name])
        scores[appliance.name] = score
    return scores


def _build_ground_truth(home: ResampledHome, appliance_name: str, rule: ActivationRule) -> _GroundTruth:
    power_w = home.appliances_w[appliance_name]
    is_on = compute_true_states(power_w, rule, home.row_interval_s)
    is_measured = np.isfinite(power_w)
    return _GroundTruth(home.time_ms[is_measured], power_w[is_measured], is_on[is_measured])


def _score_events(score: ApplianceScore, ground_truth: _GroundTruth, events: Sequence[ApplianceEvent]) -> None:
    """Set the live counts of `score` from one appliance's `events`.

    An `on` or `off` event is correct if the appliance has that state within _EVENT_TOLERANCE_MS of its timestamp.
    """
    is_predicted_on = np.zeros_like(ground_truth.is_on)
    for on_event, end_event in zip(events[::2], events[1::2], strict=True):
        is_predicted_on[ground_truth.find_rows(to_epoch_ms(on_event.timestamp), to_epoch_ms(end_event.timestamp))] = (
            True
        )
    score.live_on_steps = int(is_predicted_on.sum())
    score.live_true_positives = int((is_predicted_on & ground_truth.is_on).sum())

    is_run_start = np.diff(ground_truth.is_on, prepend=False) & ground_truth.is_on
    run_numbers = np.cumsum(is_run_start)  # For each row, the 1-based number of the latest true run.
    delay_by_run_s: dict[int, float] = {}
    for event in events:
        event_ms = to_epoch_ms(event.timestamp)
        row_slice = ground_truth.find_rows(event_ms - _EVENT_TOLERANCE_MS, event_ms + _EVENT_TOLERANCE_MS + 1)
        if row_slice.start == row_slice.stop or event.state == "unknown":
            continue
        is_on_event = event.state == "on"
        matching_row_indices = row_slice.start + np.flatnonzero(ground_truth.is_on[row_slice] == is_on_event)
        is_correct = len(matching_row_indices) > 0
        score.calibration_samples.append(CalibrationSample(event.state, event.confidence, is_correct))
        if not is_on_event:
            continue
        score.on_event_count += 1
        if is_correct:
            run_number = int(run_numbers[matching_row_indices[-1]])
            run_start_ms = ground_truth.time_ms[run_numbers.searchsorted(run_number)]
            delay_by_run_s.setdefault(run_number, (to_epoch_ms(event.detected_at) - run_start_ms) / 1000)
        else:
            score.false_event_count += 1
    score.true_run_count = int(run_numbers.max(initial=0))
    score.detection_delays_s = list(delay_by_run_s.values())


def _score_settled_steps(
    score: ApplianceScore,
    ground_truth: _GroundTruth,
    settled_predictions: SettledPredictions,
    appliance_index: int,
    step_ms: int,
) -> None:
    """Set the per-step counts and power sums of `score` from the column `appliance_index` of `settled_predictions`."""
    if len(settled_predictions.start_ms):
        step_indices = (settled_predictions.start_ms.searchsorted(ground_truth.time_ms, "right") - 1).clip(0)
        has_prediction = settled_predictions.start_ms[step_indices] == ground_truth.time_ms // step_ms * step_ms
        is_predicted_on = settled_predictions.is_on[step_indices, appliance_index] & has_prediction
        predicted_w = np.where(
            has_prediction, settled_predictions.power_w[step_indices, appliance_index].astype(np.float64), 0
        )
    else:
        is_predicted_on = np.zeros_like(ground_truth.is_on)
        predicted_w = np.zeros_like(ground_truth.power_w)
    score.settled_on_steps = int(is_predicted_on.sum())
    score.settled_true_positives = int((is_predicted_on & ground_truth.is_on).sum())
    score.true_power_sum_w = float(ground_truth.power_w.sum())
    score.predicted_power_sum_w = float(predicted_w.sum())
    score.absolute_error_sum_w = float(np.abs(predicted_w - ground_truth.power_w).sum())


def _score_runs(score: ApplianceScore, ground_truth: _GroundTruth, runs: Sequence[ApplianceRun]) -> None:
    """Add one appliance's `runs` to `score`.

    A run is correct if the appliance is on for at least half of its rows, and false if it is on for none.
    """
    for run in runs:
        is_on = ground_truth.is_on[ground_truth.find_rows(to_epoch_ms(run.start), to_epoch_ms(run.end))]
        if run.status == "retracted" or not len(is_on):
            continue
        is_correct = bool(is_on.mean() >= _MIN_RUN_OVERLAP_FRACTION)
        score.calibration_samples.append(CalibrationSample("run", run.confidence, is_correct))
        if not is_on.any():
            score.false_run_count += 1
