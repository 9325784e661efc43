"""The HTML reports of `wattsift classify` and `wattsift evaluate waveform`."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...api.classification import ClassificationRecord
from ...models.waveform.features import FloatArray
from ...models.waveform.metrics import (
    CLASS_METRIC_NAMES,
    SERVED_OUTPUT,
    LoadPredictions,
    compute_confusion_matrix,
    compute_macro_f1,
    compute_metrics_by_class,
    compute_metrics_by_output,
    compute_unknown_rate,
)
from ...processors.waveform.recordings import Recording
from ...schemas.classifications import UNKNOWN_APPLIANCE, ApplianceClassification
from ...schemas.times import to_epoch_ms
from .page import (
    MAX_TABLE_ROWS,
    Chart,
    ReportPage,
    Section,
    ViewSelector,
    build_column_spec,
    build_table_chart,
    describe_truncation,
    encode_time_spans,
    write_page,
)

_POWER_WINDOW_MS = 100
"""The averaging window of the timeline, which is an integer number of cycles at both 50 and 60 Hz."""
_MAX_TIMELINE_POINTS = 20_000
_RESULT_COLUMNS = {
    "second": build_column_spec("Time, s", 2),
    "record_id": build_column_spec("Record"),
    "line": build_column_spec("Line", 0),
    "appliance": build_column_spec("Appliance", swatch=True),
    "state": build_column_spec("State"),
    "delta_p_w": build_column_spec("Change, W", 1),
    "delta_q_var": build_column_spec("Change, var", 1),
    "p_w": build_column_spec("P, W", 1),
    "q_var": build_column_spec("Q, var", 1),
    "confidence": build_column_spec("Confidence", 2),
}
_EMPTY_MESSAGE = "No load was detected."


class _OpenRun(NamedTuple):
    """A load that has switched on, and has not switched off yet."""

    start_index: int
    power_w: float


def write_classification_report(
    results_path: Path,
    source_name: str,
    results: Sequence[ClassificationRecord],
    diagnostics: Sequence[str],
    recording: Recording | None,
    exports: bool,
) -> Path:
    """Write the report of `results` in the directory of `results_path`, and return the report's path.

    `recording` is None for a feature table.
    """
    rows = [result if isinstance(result, dict) else msgspec.structs.asdict(result) for result in results]
    confidences_by_appliance: dict[str, list[float]] = defaultdict(list)
    for row in rows:
        confidences_by_appliance[row["appliance"]].append(row["confidence"])
        if recording and "timestamp" in row:
            row["second"] = (row["timestamp"] - recording.start).total_seconds()

    sections = [_build_appliances_section(confidences_by_appliance), _build_results_section(rows)]
    description = "Loads classified from a table of features."
    if recording:
        classifications = [result for result in results if not isinstance(result, dict)]
        sections.insert(0, _build_timeline_section(recording, classifications, exports))
        description = (
            f"Loads classified from {len(recording.current) / recording.rate_hz:,.1f} s of voltage and current."
        )
    if diagnostics:
        sections.append(Section("Data quality", "", [], diagnostics))
    tiles = {
        "results": f"{len(rows):,}",
        "appliance classes": str(len(confidences_by_appliance.keys() - {UNKNOWN_APPLIANCE})),
        "unknown": f"{len(confidences_by_appliance.get(UNKNOWN_APPLIANCE, ())):,}",
    }
    page = ReportPage("classify", source_name, description, tiles, sections)
    return write_page(page, results_path.parent, f"{results_path.stem}-")


def _build_appliances_section(confidences_by_appliance: Mapping[str, list[float]]) -> Section:
    columns = [
        _RESULT_COLUMNS["appliance"],
        build_column_spec("Results", 0, bar=True),
        build_column_spec("Mean confidence", 2),
    ]
    rows = [
        (appliance, len(confidences), fmean(confidences)) for appliance, confidences in confidences_by_appliance.items()
    ]
    table = build_table_chart(columns, sorted(rows, key=lambda row: -row[1]), empty=_EMPTY_MESSAGE)
    return Section("Appliances", "Unknown is a load outside the model's training distribution.", [table])


def _build_results_section(rows: Sequence[Mapping[str, Any]]) -> Section:
    field_names = [field_name for field_name in _RESULT_COLUMNS if rows and field_name in rows[0]]
    columns = [_RESULT_COLUMNS[field_name] for field_name in field_names]
    table_rows = [[row[field_name] for field_name in field_names] for row in rows[:MAX_TABLE_ROWS]]
    table = build_table_chart(columns, table_rows, empty=_EMPTY_MESSAGE)
    return Section("Results", describe_truncation(len(table_rows), len(rows), "first"), [table])


def _build_timeline_section(
    recording: Recording, classifications: Sequence[ApplianceClassification], exports: bool
) -> Section:
    samples_per_window = max(round(recording.rate_hz * _POWER_WINDOW_MS / 1000), 1)
    power_w = _compute_window_power(recording, samples_per_window, exports)
    window_count = len(power_w)
    # Each point of the timeline is the maximum of a group of windows.
    windows_per_point = max(math.ceil(window_count / _MAX_TIMELINE_POINTS), 1)
    first_window_indices = np.arange(0, window_count, windows_per_point)
    edge_offsets_ms = np.append(first_window_indices, window_count) * samples_per_window / recording.rate_hz * 1000
    edges_ms = to_epoch_ms(recording.start) + np.round(edge_offsets_ms).astype(int)
    power_by_appliance = _compute_appliance_power(classifications, edges_ms)
    options = {
        "spans": encode_time_spans(edges_ms[:-1], edges_ms[1:]),
        "mains": np.fmax.reduceat(power_w, first_window_indices).astype(float).round(),
        "series": [
            {"name": appliance, "values": appliance_power_w.round().astype(int)}
            for appliance, appliance_power_w in power_by_appliance.items()
        ],
        "empty": "The recording is too short to plot.",
    }
    description = (
        "The total active power, and below it each load's power from its on event to its off event. Times are in UTC."
    )
    return Section("Loads over time", description, [Chart("timeline", options)])


def _compute_window_power(recording: Recording, samples_per_window: int, exports: bool) -> FloatArray:
    """Return the active power of `recording` per complete window of `samples_per_window`, summed over the phases."""
    window_count = len(recording.current) // samples_per_window
    phase_count = recording.current.size // len(recording.current)
    shape = (window_count, samples_per_window, phase_count)
    voltage = recording.voltage[: window_count * samples_per_window].reshape(shape)
    current = recording.current[: window_count * samples_per_window].reshape(shape)
    phase_power_w = np.einsum("ijk,ijk->ik", voltage, current) / samples_per_window
    # Unless the meter exports, negative power means that a current sensor is reversed.
    return (phase_power_w if exports else np.abs(phase_power_w)).sum(axis=1)


def _compute_appliance_power(
    classifications: Sequence[ApplianceClassification], edges_ms: NDArray[np.int64]
) -> dict[str, FloatArray]:
    """Return the power of each appliance in `classifications`, for each interval between `edges_ms`.

    An off event closes the appliance's open run with the nearest power. If no run is open, the appliance counts as on
    since the start of the recording.
    """
    power_by_appliance: dict[str, FloatArray] = defaultdict(lambda: np.zeros(len(edges_ms) - 1))
    open_runs_by_appliance: dict[str, list[_OpenRun]] = defaultdict(list)
    for classification in classifications:
        edge_index = int(edges_ms.searchsorted(to_epoch_ms(classification.timestamp) - _POWER_WINDOW_MS // 2))
        change_w = abs(classification.delta_p_w)
        open_runs = open_runs_by_appliance[classification.appliance]
        if classification.state == "on":
            open_runs.append(_OpenRun(edge_index, change_w))
        elif open_runs:
            differences_w = [abs(run.power_w - change_w) for run in open_runs]
            run = open_runs.pop(differences_w.index(min(differences_w)))
            stop_index = max(edge_index, run.start_index + 1)
            power_by_appliance[classification.appliance][run.start_index : stop_index] += run.power_w
        else:
            power_by_appliance[classification.appliance][:edge_index] += change_w
    for appliance, open_runs in open_runs_by_appliance.items():
        for run in open_runs:
            power_by_appliance[appliance][run.start_index :] += run.power_w
    return power_by_appliance


def write_scores_report(
    folder: Path | str, name: str, predictions: LoadPredictions, caveats: Sequence[str] = ()
) -> Path:
    """Write the metrics of `predictions` for the data set `name` to `report.html` in `folder`, and return its path."""
    true_labels, predicted_labels = predictions
    confusion_views = [
        (output_name, [_build_confusion_section(predictions, output_name)])
        for output_name in reversed(predicted_labels)
    ]
    class_table = _build_metrics_table("Class", compute_metrics_by_class(predictions))
    output_table = _build_metrics_table("Model output", compute_metrics_by_output(predictions))
    sections = [
        Section("Served, by class", "The accuracy of each class is one-vs-rest.", [class_table]),
        ViewSelector("Model output", "", confusion_views),
        Section("Mean over classes", "Served is the fused prediction, or unknown.", [output_table]),
    ]
    tiles = {
        "loads": f"{len(true_labels):,}",
        "macro F1": f"{compute_macro_f1(predictions):.1f}%",
        "accuracy": f"{np.mean(predicted_labels[SERVED_OUTPUT] == true_labels):.1%}",
        "unknown": f"{compute_unknown_rate(predictions):.1%}",
    }
    description = " ".join(["A waveform model's predictions, scored against labels.", *caveats])
    return write_page(ReportPage("evaluate waveform", name, description, tiles, sections), Path(folder))


def _build_metrics_table(title: str, metrics_by_name: Mapping[str, FloatArray]) -> Chart:
    metric_columns = [build_column_spec(f"{metric}, %", 1, bar=metric == "F1") for metric in CLASS_METRIC_NAMES]
    return build_table_chart([title, *metric_columns], [[name, *metrics] for name, metrics in metrics_by_name.items()])


def _build_confusion_section(predictions: LoadPredictions, output_name: str) -> Section:
    labels, confusion_matrix = compute_confusion_matrix(
        predictions.true_labels, predictions.predicted_labels[output_name]
    )
    display_labels = [label.replace("_", " ") for label in labels]
    columns = ["", *(build_column_spec(label, 0, shade=True) for label in display_labels)]
    # Labels that are only predicted have a column but no row.
    rows = [[label, *row_counts] for label, row_counts in zip(display_labels, confusion_matrix, strict=False)]
    description = "A row is the true class, and a column is the predicted class."
    return Section("Confusion", description, [build_table_chart(columns, rows)])
