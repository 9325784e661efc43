"""Detection of the header row in a table of readings."""

import re

from ..tabular.sheets import CellRows
from ..tabular.source import TableSource
from ..tabular.table import TableReader, build_missing_header_error, find_table
from .channels import EXPECTED_COLUMNS_DESCRIPTION
from .header_tokens import TIME_PATTERN, is_measurement_header, tokenize_header
from .time_columns import DATE_PATTERN, parse_interval_headers

MAX_COLUMNS = 2000

_SPREADSHEET_EPOCH_PREFIXES = ("1899-12-3", "1900-01-01")
"""The dates that a spreadsheet attaches to a time of day."""
_MAX_SUMMARY_ROWS = 4
_CHECKED_DATA_ROWS = 5


def find_readings_table(source: TableSource, encoding: str | None, diagnostics: list[str]) -> TableReader:
    """Return a reader for the table of readings in `source`, preferring a header with recognized terms."""
    for is_header in (_is_recognized_header, _is_header_above_dates):
        if table := find_table(source, encoding, is_header, diagnostics):
            return table
    raise build_missing_header_error(source, encoding, EXPECTED_COLUMNS_DESCRIPTION)


def contains_date(cells: list[str]) -> bool:
    return any(
        re.match(DATE_PATTERN, cell.strip()) and not cell.startswith(_SPREADSHEET_EPOCH_PREFIXES) for cell in cells
    )


def _has_time_and_measurement_headers(cells: list[str]) -> bool:
    if len(cells) < 2 or contains_date(cells):
        return False
    cell_tokens = [tokenize_header(cell) for cell in cells[:MAX_COLUMNS]]
    time_indices = {index for index, tokens in enumerate(cell_tokens) if TIME_PATTERN.search(tokens)}
    if not time_indices:
        return False
    measurement_indices = {index for index, tokens in enumerate(cell_tokens) if is_measurement_header(tokens)}
    if measurement_indices and len(time_indices | measurement_indices) > 1:
        return True
    return bool(parse_interval_headers(cells))


def _is_recognized_header(cells: list[str], rows_below: CellRows) -> bool:
    """Return whether `cells` names a time and a measurement, and no other header follows within a few rows.

    A summary table above the readings may have a separate header.
    """
    if not _has_time_and_measurement_headers(cells):
        return False
    for row in [row for row in rows_below if any(row)][:_MAX_SUMMARY_ROWS]:
        has_unix_time = any(re.match(r"\d{9}", cell) for cell in row)
        if row != cells and not has_unix_time and _has_time_and_measurement_headers(row):
            return False
    return True


def _is_header_above_dates(cells: list[str], rows_below: CellRows) -> bool:
    """Return whether `cells` is text and `rows_below` have timestamps, as for a header in an unsupported language."""
    has_text = any(re.search(r"[^\W\d]", cell) for cell in cells)
    if not has_text or len(cells) < 2 or contains_date(cells):
        return False
    if not rows_below:
        return any(TIME_PATTERN.search(tokenize_header(cell)) for cell in cells)
    data_rows = [row for row in rows_below if any(row)][:_CHECKED_DATA_ROWS]
    return bool(data_rows) and all(len(row) >= len(cells) and _contains_timestamp(row) for row in data_rows)


def _contains_timestamp(cells: list[str]) -> bool:
    return contains_date(cells) or any(re.fullmatch(r"1\d{9}", cell) for cell in cells)
