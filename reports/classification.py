"""Classify a file with no services, and write the results and their report."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from ..api.classification import ClassificationOutput, run_classification
from ..models.waveform.model import WaveformModel
from ..processors.waveform.settings import WaveformSettings
from ..readers.waveforms import WaveformOptions
from ..schemas.errors import wrap_write_errors


@dataclass(frozen=True)
class ClassificationSummary:
    results: list[Any]
    """An `ApplianceClassification` per switching event, or a dictionary per steady load or feature table row."""
    diagnostics: list[str]
    report_path: Path | None = None


def classify(
    path: Path | str,
    out: Path | str | None = None,
    options: WaveformOptions | None = None,
    settings: WaveformSettings | None = None,
    model: Path | str | None = None,
    steady: bool = False,
) -> ClassificationSummary:
    """Classify the switching events of the waveform, or the rows of the feature table, in the file `path`.

    If `out` is given, write the results to `out` as JSON Lines, and `<stem>-report.html` to the same directory. If
    `steady` is true or a waveform has no switching event, classify its last 20 cycles as one load.
    """
    path = Path(path)
    options = options or WaveformOptions()
    output = run_classification(path, options, settings or WaveformSettings(), WaveformModel(model), steady)
    report_path = None if out is None else _write_output(Path(out), path.name, output, options.exports)
    return ClassificationSummary(list(output.records), output.diagnostics, report_path)


def _write_output(results_path: Path, source_name: str, output: ClassificationOutput, exports: bool) -> Path | None:
    """Write `output.records` to `results_path`, and write the report. Return its path, or None for a path in /dev."""
    with wrap_write_errors("results", results_path):
        results_path.write_bytes(msgspec.json.Encoder().encode_lines(output.records))
    if results_path.parent == Path("/dev"):  # a report cannot be written next to /dev/stdout
        return None
    from .pages.loads import write_classification_report

    return write_classification_report(
        results_path, source_name, output.records, output.diagnostics, output.recording, exports
    )
