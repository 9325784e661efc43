"""Read a feature table, which has one row of precomputed features per load, and optionally its label."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...models.waveform.examples import WaveformExamples
from ...models.waveform.features import FEATURE_COLUMNS, FloatArray
from ...schemas.errors import WattsiftError
from ..tabular.numbers import DecimalMark, parse_numbers
from ..tabular.source import TableSource
from ..tabular.table import LINE_COLUMN, normalize_header, read_table, translate_read_errors

_EXPECTED_COLUMNS = f"the columns {', '.join(FEATURE_COLUMNS)}"
_MIN_MATCHING_COLUMNS = 3
_SIGNED_COLUMNS = ("p_w", "q_var")
_MAX_FEATURE_MAGNITUDE = 1e9
_APPARENT_POWER_TOLERANCE = 0.1


class RejectedRow(NamedTuple):
    line_number: int
    reason: str


class FeatureTable(NamedTuple):
    rows: pl.DataFrame
    """The valid rows, with all their columns."""
    features: FloatArray
    """The features of `rows`, with shape (rows, FEATURE_COLUMNS)."""
    rejected_rows: list[RejectedRow]


def is_feature_header(names: list[str]) -> bool:
    return len(set(FEATURE_COLUMNS).intersection(names)) >= _MIN_MATCHING_COLUMNS


def read_feature_table(
    source: TableSource,
    decimal: DecimalMark | None = None,
    encoding: str | None = None,
    diagnostics: list[str] | None = None,
) -> FeatureTable:
    """Return the valid and the rejected rows of `source`, and append messages to `diagnostics`."""
    table = read_table(source, encoding, is_feature_header, _EXPECTED_COLUMNS, diagnostics=diagnostics)
    if missing_columns := [name for name in FEATURE_COLUMNS if name not in table.columns]:
        raise WattsiftError(
            f"{source} has no column {', '.join(missing_columns)}. A feature table needs {_EXPECTED_COLUMNS}."
        )
    with translate_read_errors(source):
        features = np.column_stack([parse_numbers(table[name], decimal, False).to_numpy() for name in FEATURE_COLUMNS])

    # NaN fails every comparison, so missing values are out of range.
    is_in_range = np.abs(features) < _MAX_FEATURE_MAGNITUDE
    is_invalid_cell = ~is_in_range | ((features < 0) & ~np.isin(FEATURE_COLUMNS, _SIGNED_COLUMNS))
    v_rms, p_w, q_var, _, i_rms, *_ = np.where(is_invalid_cell, 0, features).T
    # The magnitude of P + jQ is Vrms Irms by definition, so a mismatch reveals a misread separator or unit.
    is_consistent = np.abs(np.hypot(p_w, q_var) - v_rms * i_rms) < _APPARENT_POWER_TOLERANCE * v_rms * i_rms
    is_valid_row = ~is_invalid_cell.any(axis=1) & is_consistent

    rejected_rows = []
    for row_index in np.flatnonzero(~is_valid_row).tolist():
        if is_invalid_cell[row_index].any():
            reason = f"{FEATURE_COLUMNS[is_invalid_cell[row_index].argmax()]} is missing, negative or not a number"
        else:
            reason = "p_w and q_var are inconsistent with v_rms times i_rms_a, or there is no current"
        rejected_rows.append(RejectedRow(table[LINE_COLUMN][row_index], reason))
    if not is_valid_row.any():
        line_number, reason = rejected_rows[0]
        raise WattsiftError(f"{source} has no valid row. Line {line_number}: {reason}.")
    return FeatureTable(table.filter(is_valid_row), features[is_valid_row], rejected_rows)


def read_feature_examples(
    path: Path, decimal: DecimalMark | None = None, encoding: str | None = None, diagnostics: list[str] | None = None
) -> WaveformExamples:
    """Read the labelled feature table at `path`. An invalid row is an error, to prevent training on partial data."""
    rows, features, rejected_rows = read_feature_table(path, decimal, encoding, diagnostics)
    if rejected_rows:
        line_number, reason = rejected_rows[0]
        raise WattsiftError(f"{path}, line {line_number}: {reason}.")
    labels, house_ids = extract_labels_and_houses(path, rows)
    return WaveformExamples(
        source_name=path.stem,
        features=features,
        cycles=None,
        labels=np.array(labels),
        house_ids=np.array(house_ids),
        recording_ids=rows[LINE_COLUMN].to_numpy().astype(str),
    )


def extract_labels_and_houses(path: Path, rows: pl.DataFrame) -> tuple[list[str], list[str]]:
    """Return the `label` column and the optional `house` column of `rows`, both in snake case."""
    if "label" not in rows.columns:
        raise WattsiftError(f"{path} needs a `label` column that names each appliance.")
    labels = [normalize_header(str(label or "")) for label in rows["label"]]
    if not all(labels):
        raise WattsiftError(f"{path}, line {rows[LINE_COLUMN][labels.index('')]}, has no label.")
    houses = rows["house"] if "house" in rows.columns else [""] * rows.height
    return labels, [normalize_header(str(house or "")) for house in houses]
