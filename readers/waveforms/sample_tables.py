"""Read a table with one row per sampling instant: named voltage and current columns, or a headerless PLAID record."""

import re
from datetime import UTC, datetime

import numpy as np
import polars as pl

from ...models.waveform.features import FloatArray
from ...processors.waveform.recordings import Recording
from ...schemas.errors import WattsiftError
from ...schemas.readings import MIN_TIMESTAMP_MS
from ..tabular.numbers import DecimalMark, parse_numbers
from ..tabular.source import TableSource
from ..tabular.table import LINE_COLUMN, read_header_candidates, read_table, translate_read_errors
from ..tabular.timestamps import parse_timestamps

PLAID_RATE_HZ = 30_000
DEFAULT_START_TIME = datetime(2000, 1, 1, tzinfo=UTC)
"""The start time of a recording that has no date."""

_PHASE_SUFFIX = r"_?(?P<phase>l?[123]|[abc])?"
_VOLTAGE_PATTERN = re.compile(rf"(v|u|volts?|voltage){_PHASE_SUFFIX}(_(?P<unit>k?v))?")
_CURRENT_PATTERN = re.compile(rf"(i|amps?|amperes?|current){_PHASE_SUFFIX}(_(?P<unit>m?a))?")
_TIME_PATTERN = re.compile(r"(t|time|timestamp|seconds)(_(?P<unit>m?s))?")
_UNIT_SCALES = {"kv": 1e3, "ma": 1e-3, "ms": 1e-3}
_EXPECTED_COLUMNS = "`current` and `voltage`, or two columns of numbers"
_PLAID_COLUMNS = ("current", "voltage")

_MIN_MAINS_RMS_VOLTS = 70
_MAX_TIMESTAMP_MS = 5 * MIN_TIMESTAMP_MS
"""A time column is read as Unix time if its first value is between the years 2000 and about 2120."""
_MAX_STEP_ERROR_S = 0.0011
"""Timestamps that are rounded to milliseconds make the time step vary by less than this."""


def read_sample_table(
    source: TableSource, *, rate_hz: float | None, decimal: DecimalMark | None, encoding: str | None, timezone: str
) -> tuple[Recording, list[str]]:
    """Return the recording in `source`, with an empty meter id, and diagnostics.

    `rate_hz`, `decimal`, `encoding` and `timezone` are the fields of the same name in `WaveformOptions`.
    """
    diagnostics: list[str] = []
    table = read_table(source, encoding, _is_sample_header, _EXPECTED_COLUMNS, _PLAID_COLUMNS, diagnostics)
    header_candidates = read_header_candidates(source, encoding)
    _require_current_column(source, header_candidates)
    phases = _get_paired_phases(source, table)
    if any(phases):
        diagnostics.append(
            f"Phases {', '.join(phases).upper()} are named {', '.join('ABC'[: len(phases)])} in results."
        )

    voltage = _parse_matching_columns(source, table, _VOLTAGE_PATTERN, decimal)
    current = _parse_matching_columns(source, table, _CURRENT_PATTERN, decimal)
    time_s = _parse_time_column(source, table, decimal, timezone)
    numeric_row_indices = np.flatnonzero(np.isfinite(np.column_stack([voltage, current, time_s])).all(axis=1))
    if len(numeric_row_indices) < 2:
        raise WattsiftError(f"{source} has no samples with a number in each of {', '.join(table.columns[1:])}.")
    # Drop leading and trailing rows of text, such as a row of units or a footer.
    data_slice = slice(numeric_row_indices[0], numeric_row_indices[-1] + 1)
    line_numbers = table[LINE_COLUMN][data_slice]
    voltage = voltage[data_slice]
    current = current[data_slice]
    time_s = time_s[data_slice]

    has_header = any(map(_is_sample_header, header_candidates))
    has_swapped_columns = not has_header and _is_mains_voltage(current) and not _is_mains_voltage(voltage)
    if has_swapped_columns:
        diagnostics.append("The first column was read as the voltage, because only its values are large enough.")
    if rate_hz is None:
        rate_hz = _infer_sample_rate(source, line_numbers, time_s[:, 0]) if time_s.size else PLAID_RATE_HZ
    diagnostics.append(f"{len(line_numbers):,} samples were read at {rate_hz:g} Hz; --rate changes that.")
    has_date = time_s.size and MIN_TIMESTAMP_MS <= time_s[0, 0] * 1000 < _MAX_TIMESTAMP_MS
    recording = Recording(
        meter_id="",
        voltage=current if has_swapped_columns else voltage,
        current=voltage if has_swapped_columns else current,
        rate_hz=rate_hz,
        start=datetime.fromtimestamp(time_s[0, 0], UTC) if has_date else DEFAULT_START_TIME,
    )
    return recording, diagnostics


def _is_sample_header(names: list[str]) -> bool:
    return any(map(_VOLTAGE_PATTERN.fullmatch, names)) and any(map(_CURRENT_PATTERN.fullmatch, names))


def _require_current_column(source: TableSource, header_candidates: list[list[str]]) -> None:
    """Reject a table of times and voltages, whose two columns would otherwise be read as a PLAID record."""
    voltage_headers = [names for names in header_candidates if any(map(_VOLTAGE_PATTERN.fullmatch, names))]
    if not voltage_headers or any(map(_is_sample_header, voltage_headers)):
        return
    if _TIME_PATTERN.fullmatch(voltage_headers[0][0]):
        raise WattsiftError(f"{source} has a voltage column, but no column named `current`.")


def _get_paired_phases(source: TableSource, table: pl.DataFrame) -> list[str]:
    """Return the phase suffix of each voltage column of `table`, validating that each has a current column."""
    voltage_phases = [match["phase"] or "" for match in _match_columns(table, _VOLTAGE_PATTERN)]
    current_phases = [match["phase"] or "" for match in _match_columns(table, _CURRENT_PATTERN)]
    has_different_suffixes = all(voltage_phases + current_phases) and voltage_phases != current_phases
    if len(voltage_phases) != len(current_phases) or has_different_suffixes:
        raise WattsiftError(
            f"{source} needs a voltage and a current for each phase. It has {', '.join(table.columns[1:])}."
        )
    return voltage_phases


def _is_mains_voltage(samples: FloatArray) -> bool:
    return bool(np.sqrt(np.square(np.nan_to_num(samples)).mean()) > _MIN_MAINS_RMS_VOLTS)


def _match_columns(table: pl.DataFrame, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    """Return the matches of `pattern` in the column names of `table`, sorted by the group `phase`, or else `unit`."""
    matches = filter(None, map(pattern.fullmatch, table.columns))
    sort_group = "phase" if "phase" in pattern.groupindex else "unit"
    return sorted(matches, key=lambda match: match[sort_group] or "")


def _parse_time_column(
    source: TableSource, table: pl.DataFrame, decimal: DecimalMark | None, timezone: str
) -> FloatArray:
    """Return the times of `table` in seconds with shape (samples, 1), or (samples, 0) without a time column."""
    if matches := _match_columns(table, _TIME_PATTERN):
        column = table[matches[0].string]
        if column.dtype.is_temporal() or column.cast(pl.String).str.contains(":").any():
            with translate_read_errors(source):
                time_ms = parse_timestamps(column, pl.zeros(len(column), eager=True), timezone, None)[0]
            return time_ms.cast(pl.Float64).to_numpy()[:, None] / 1000
    return _parse_matching_columns(source, table, _TIME_PATTERN, decimal)[:, :1]


def _parse_matching_columns(
    source: TableSource, table: pl.DataFrame, pattern: re.Pattern[str], decimal: DecimalMark | None
) -> FloatArray:
    """Return the columns of `table` whose names match `pattern`, in V, A or s, with shape (samples, columns)."""
    with translate_read_errors(source):
        columns = [
            parse_numbers(table[match.string], decimal, False).to_numpy() * _UNIT_SCALES.get(match["unit"], 1)
            for match in _match_columns(table, pattern)
        ]
    return np.column_stack(columns) if columns else np.empty((table.height, 0))


def _infer_sample_rate(source: TableSource, line_numbers: pl.Series, time_s: FloatArray) -> float:
    """Return the sample rate of the evenly spaced `time_s`, rounded to six significant digits."""
    step_s = (time_s[-1] - time_s[0]) / (len(time_s) - 1)
    if not step_s > 0:
        raise WattsiftError(f"{source}: the time column is not increasing seconds. Give the sample rate with --rate.")
    is_irregular = np.abs(np.diff(time_s) - step_s) >= _MAX_STEP_ERROR_S
    if is_irregular.any():
        line_number = line_numbers[int(is_irregular.argmax()) + 1]
        raise WattsiftError(f"{source}, line {line_number}: the time jumps. Split the file there.")
    return float(f"{1 / step_s:.6g}")
