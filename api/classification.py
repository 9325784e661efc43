"""Classify the loads in a waveform or a feature table, with the same processor as the worker and no services."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from ..models.waveform.model import WaveformModel
from ..processors.core.processor import RecordBatch
from ..processors.waveform.classification import compute_complex_power
from ..processors.waveform.processor import WaveformProcessor
from ..processors.waveform.recordings import Recording, compute_steady_cycle
from ..processors.waveform.settings import WaveformSettings
from ..readers.tabular.numbers import DecimalMark
from ..readers.tabular.source import TableInput, TableSource, to_table_source
from ..readers.tabular.table import LINE_COLUMN
from ..readers.waveforms import WaveformOptions, is_feature_table, read_waveform
from ..readers.waveforms.feature_tables import read_feature_table
from ..schemas.classifications import ApplianceClassification
from ..schemas.dead_letters import DeadLetter
from ..schemas.errors import WattsiftError
from ..schemas.topics import Topic
from ..streams.settings import Settings
from .choices import resolve_choice
from .frames import records_to_frame
from .settings import resolve_settings

ClassificationRecord = ApplianceClassification | dict[str, Any]
"""An `ApplianceClassification` for a switching event, or a dictionary for a steady load or a feature table's row."""

_FRAMES_PER_BATCH = 256
_MAX_REPEATED_DIAGNOSTICS = 10
_STEADY_CHECK_DURATION_S = 0.5
"""The duration at the end of a recording that must have no signal error for classification as one steady load."""
_EXTRA_COLUMNS = {"p_w": pl.Float64(), "q_var": pl.Float64(), "record_id": pl.String(), "line": pl.Int64()}
"""The fields of steady loads and of feature rows that `ApplianceClassification` lacks."""


@dataclass(frozen=True, eq=False)
class ClassificationResult:
    """The result of `classify_waveforms`."""

    classifications: pl.DataFrame
    """One row for each line that `wattsift classify` writes.

    The columns are always the fields of `ApplianceClassification`, then `p_w` and `q_var` for a steady load, then
    `record_id` and `line` for a row of a feature table. A field that does not apply to a row is null. `probabilities`
    is a struct with one field per class of the model.
    """
    diagnostics: list[str]
    """Messages about how the source was read, and about invalid samples or rows."""


class ClassificationOutput(NamedTuple):
    """The result of `run_classification`."""

    records: Sequence[ClassificationRecord]
    diagnostics: list[str]
    recording: Recording | None
    """The classified recording, or None for a feature table."""


def classify_waveforms(
    source: TableInput,
    *,
    rate: float | None = None,
    start: datetime | str | None = None,
    meter_id: str | None = None,
    exports: bool = False,
    decimal: DecimalMark | None = None,
    encoding: str | None = None,
    timezone: str = "UTC",
    model: Path | str | None = None,
    steady: bool = False,
    settings: Settings | None = None,
    **setting_overrides: Any,
) -> ClassificationResult:
    """Classify the switching events in a waveform, or the rows of a feature table, as `wattsift classify` does.

    Args:
        source: A pandas or polars DataFrame of samples or of features, or the path of such a table or of a COMTRADE
            file.
        rate: The sample rate in Hz. The default is the rate of the time column, or 30,000 if there is none.
        start: The time of the first sample, with a time zone, as a datetime or in ISO 8601 format.
        meter_id: The default is the file name without its extension, or "dataframe" for a DataFrame.
        exports: Whether there is generation behind the meter.
        decimal: The decimal mark of numbers that are stored as text. The default is to detect it.
        encoding: The encoding of a text file. The default is to detect it.
        timezone: The time zone of timestamps that have no UTC offset.
        model: The directory of a waveform model. It overrides the setting `waveform_model`.
        steady: Whether to classify the last 20 cycles as one load. This also happens if there is no switching event.
        settings: The settings. The default is the built-in values: no environment variable or file is read.
        **setting_overrides: Individual settings by name, such as `min_change_va=20`. They override `settings`.

    Raises:
        WattsiftError: `source` cannot be read or classified, or an argument or a setting is invalid.
    """
    resolved_settings = resolve_settings(settings, setting_overrides)
    options = WaveformOptions(
        rate_hz=rate,
        start=_parse_start_time(start) if isinstance(start, str) else start,
        meter_id=meter_id,
        exports=exports,
        decimal=resolve_choice("decimal", decimal, DecimalMark),
        timezone=timezone,
        encoding=encoding,
    )
    waveform_model = WaveformModel(model or resolved_settings.waveform_model)
    output = run_classification(to_table_source(source), options, resolved_settings, waveform_model, steady)
    return ClassificationResult(_build_frame(output.records, waveform_model.classes), output.diagnostics)


def run_classification(
    source: TableSource, options: WaveformOptions, settings: WaveformSettings, model: WaveformModel, steady: bool
) -> ClassificationOutput:
    """Read and classify `source`. Both `classify_waveforms` and `wattsift classify` call this function."""
    if is_feature_table(source, options.encoding):
        return _classify_feature_table(source, options, model)
    recording, reader_diagnostics = read_waveform(source, options)
    try:
        records, diagnostics = _classify_recording(source, recording, options.exports, model, settings, steady)
    except WattsiftError as error:
        # The reader's diagnostics often name the cause, such as a wrong sample rate.
        raise WattsiftError(" ".join([str(error), *reader_diagnostics])) from None
    return ClassificationOutput(records, reader_diagnostics + diagnostics, recording)


def process_recording(
    recording: Recording, model: WaveformModel, settings: WaveformSettings, exports: bool = False
) -> tuple[list[ApplianceClassification], list[DeadLetter]]:
    """Return the classifications and the dead letters that the worker would publish for `recording`."""
    processor = WaveformProcessor(model, settings)
    frames = recording.frames(exports)
    all_records = RecordBatch(
        keys=[recording.meter_id.encode()] * len(frames),
        values=list(frames),
        offsets=list(range(len(frames))),
        received_ms=[round(time.time() * 1000)] * len(frames),
    )
    classifications = []
    dead_letters = []
    for batch_start in range(0, len(frames), _FRAMES_PER_BATCH):
        batch = all_records.slice_records(batch_start, batch_start + _FRAMES_PER_BATCH)
        for batch_part in processor.process_in_parts(batch):
            records_by_topic = batch_part.output.records
            for _, value in records_by_topic.get(Topic.APPLIANCE_CLASSIFICATIONS, []):
                classifications.append(msgspec.json.decode(value or b"", type=ApplianceClassification))
            for _, value in records_by_topic.get(Topic.DEAD_LETTERS, []):
                dead_letters.append(msgspec.json.decode(value or b"", type=DeadLetter))
    return classifications, dead_letters


def _classify_recording(
    source: TableSource,
    recording: Recording,
    exports: bool,
    model: WaveformModel,
    settings: WaveformSettings,
    steady: bool,
) -> tuple[Sequence[ClassificationRecord], list[str]]:
    """Return the switching events of `recording`, or its one steady load, and diagnostics."""
    classifications, dead_letters = process_recording(recording, model, settings, exports)
    diagnostics = _truncate_diagnostics([f"{dead_letter.reason}: {dead_letter.detail}" for dead_letter in dead_letters])
    if classifications and not steady:
        return classifications, diagnostics

    if error_reason := _find_final_signal_error(recording, model, settings):
        raise WattsiftError(
            f"{source} has no switching event, and its last cycles have the error {error_reason}. "
            + " ".join(diagnostics)
        )
    cycle = compute_steady_cycle(recording.voltage, recording.current, recording.rate_hz, model.manifest.use_median)
    if cycle is None:
        raise WattsiftError(f"{source} is too short: it has no complete mains cycle at {recording.rate_hz:g} Hz.")
    apparent_power_va = np.prod(cycle.std(axis=1))
    if apparent_power_va < settings.min_change_va and not steady:
        return [], ["There is no switching event, and the apparent power is below min_change_va."]
    (prediction,) = model.classify_cycles(cycle[None])
    complex_power = complex(compute_complex_power(*cycle))
    record = {
        "meter_id": recording.meter_id,
        **prediction._asdict(),
        "state": "steady",
        "p_w": round(complex_power.real, 1),
        "q_var": round(complex_power.imag, 1),
        "model": model.id,
    }
    explanation = "" if steady else ", because there is no switching event"
    return [record], [*diagnostics, f"The last 20 cycles were classified as one load{explanation}."]


def _find_final_signal_error(recording: Recording, model: WaveformModel, settings: WaveformSettings) -> str | None:
    """Return the reason of the first signal error at the end of `recording`, or None if there is none.

    Reversed polarity is ignored, because `compute_steady_cycle` corrects it.
    """
    final_samples = slice(-round(recording.rate_hz * _STEADY_CHECK_DURATION_S), None)
    final_recording = recording._replace(
        voltage=recording.voltage[final_samples], current=recording.current[final_samples]
    )
    _, dead_letters = process_recording(final_recording, model, settings)
    return next((dead_letter.reason for dead_letter in dead_letters if dead_letter.reason != "reversed_polarity"), None)


def _classify_feature_table(
    source: TableSource, options: WaveformOptions, model: WaveformModel
) -> ClassificationOutput:
    diagnostics: list[str] = []
    rows, features, rejected_rows = read_feature_table(source, options.decimal, options.encoding, diagnostics)
    id_columns = ["record_id"] if "record_id" in rows.columns else []
    row_identifiers = rows.select(*id_columns, line=LINE_COLUMN).to_dicts()
    records = [
        {**identifiers, **prediction._asdict(), "model": model.id}
        for identifiers, prediction in zip(row_identifiers, model.classify_features(features), strict=True)
    ]
    diagnostics += _truncate_diagnostics(
        [f"Line {line_number} was skipped: {reason}." for line_number, reason in rejected_rows]
    )
    return ClassificationOutput(records, diagnostics, recording=None)


def _truncate_diagnostics(diagnostics: list[str]) -> list[str]:
    omitted_count = len(diagnostics) - _MAX_REPEATED_DIAGNOSTICS
    if omitted_count <= 0:
        return diagnostics
    return [*diagnostics[:_MAX_REPEATED_DIAGNOSTICS], f"And {omitted_count:,} more."]


def _parse_start_time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError as error:
        raise WattsiftError(f"start={text!r} must be an ISO 8601 time, such as 2026-03-04T07:15:30Z.") from error


def _build_frame(records: Sequence[ClassificationRecord], classes: Sequence[str]) -> pl.DataFrame:
    """Return `records`, which are all of one kind, with the schema of `ClassificationResult.classifications`."""
    switching_records = [record for record in records if isinstance(record, ApplianceClassification)]
    frame = records_to_frame(switching_records, ApplianceClassification, classes)
    frame = frame.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in _EXTRA_COLUMNS.items())
    if len(switching_records) == len(records):
        return frame
    # Without strict typing, a numeric `record_id` is converted to text.
    return pl.DataFrame(records, frame.schema, strict=False)
