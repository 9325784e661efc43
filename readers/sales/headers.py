"""Classify header rows: rows of calendar labels, and the headers of sales, weather and GDP tables."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from ..tabular.months import parse_month_of_year, parse_year, try_parse_month
from ..tabular.numbers import NUMBER_PATTERN
from ..tabular.table import normalize_header
from .columns import COLUMN_ALIASES
from .label_tokens import SALES_PATTERN, TIME_HEADER_PATTERNS, find_unit_scales, matches_label, strip_unit

CellRow = Sequence[str | None]

CALENDAR_PARSERS: dict[str, Callable[[str], int | None]] = {
    "month": try_parse_month,
    "month of year": parse_month_of_year,
    "year": parse_year,
}
"""The parser of each type of calendar label except "day". A "month" includes its year."""

_NUMBER_PATTERN = re.compile(NUMBER_PATTERN)
_READINGS_HEADER_PATTERN = re.compile(r"(^|_)(hour|minute|timestamp|meter|power|watts|w|kw)(_|$)")
_TIME_OF_DAY_PATTERN = re.compile(r"(?<![\d:])(?!0?0:00)\d\d?:\d\d")
_MAX_COLUMN_NAME_LENGTH = 19
"""A longer cell is treated as a title or a comment."""
_MIN_DAY_COLUMNS = 28
_MIN_NUMBERED_MONTHS = 6
"""The minimum length of a sequence of small integers that is read as months without starting at 1."""
_MIN_CONSECUTIVE_FRACTION = 0.6
_DAILY_COLUMNS_PER_MONTH = 20
"""A header with at least this many dates per month belongs to daily readings."""


def is_number(cell: str | None) -> bool:
    return bool(cell and _NUMBER_PATTERN.match(cell))


def is_time_label(cell: str | None) -> bool:
    """Return whether `cell` is a month, a year or a month of the year."""
    return bool(cell and (try_parse_month(cell) or parse_year(cell) or parse_month_of_year(cell)))


def count_filled_cells(row: CellRow) -> int:
    return sum(map(bool, row))


def detect_calendar_row(row: CellRow) -> str | None:
    """Return "month", "month of year", "year" or "day" if `row` is a sequence of such labels, or else None."""
    cells = [cell if is_number(cell) else strip_unit(cell) for cell in row if cell]
    small_integers = [int(cell) for cell in cells if len(cell) <= 2 and cell.isdecimal()]
    if len(small_integers) >= _MIN_DAY_COLUMNS and small_integers == list(range(1, len(small_integers) + 1)):
        return "day"
    for kind, parse_label in CALENDAR_PARSERS.items():
        if any(is_number(cell) and not parse_label(cell) for cell in cells):
            continue
        calendar_values = list(filter(None, map(parse_label, cells)))
        steps = [
            value - previous_value for previous_value, value in pairwise(calendar_values) if value != previous_value
        ]
        if kind == "year" and not steps and len(calendar_values) > 2:
            return kind
        has_numbered_months = kind == "month of year" and bool(small_integers)
        if has_numbered_months and small_integers[0] != 1 and len(small_integers) < _MIN_NUMBERED_MONTHS:
            continue
        min_step_count = 2 if kind == "month" or has_numbered_months else 1
        # The step between December and January is 11.
        consecutive_count = sum(abs(step) in (1, 11) for step in steps)
        if len(steps) >= min_step_count and consecutive_count > _MIN_CONSECUTIVE_FRACTION * len(steps):
            return kind
    return None


def is_weather_header(names: list[str]) -> bool:
    """Return whether the normalized column `names` belong to a table of daily temperatures."""
    has_energy_column = any(name.startswith(("power", "energy", "sales")) for name in names)
    return "date" in names and any(name in COLUMN_ALIASES["mean_temp_c"] for name in names) and not has_energy_column


def is_gdp_header(names: list[str]) -> bool:
    """Return whether the normalized column `names` belong to a table of GDP."""
    return "period" in names and "gdp" in names and not any(name.startswith("sales") for name in names)


def is_sales_header(row: CellRow, rows_below: Sequence[CellRow]) -> bool:
    """Return whether `row` is the header of monthly sales, as opposed to meter readings.

    Only the first five of `rows_below` are examined. Energy by date is classified as readings unless named as sales.
    """
    column_names = [cell for cell in row if len(cell or "") <= _MAX_COLUMN_NAME_LENGTH]
    if count_filled_cells(row) < 2:
        return False
    if any(_READINGS_HEADER_PATTERN.search(normalize_header(name or "")) for name in column_names):
        return False
    time_kinds = {
        kind for kind, pattern in TIME_HEADER_PATTERNS.items() for name in column_names if matches_label(pattern, name)
    }
    if time_kinds & {"month", "date"} and any(matches_label(SALES_PATTERN, cell) for cell in row):
        return True
    if any(_TIME_OF_DAY_PATTERN.search(cell or "") for cells in (row, *rows_below[:3]) for cell in cells):
        return False

    text_cells = [cell for cell in row if cell and not is_number(cell)]
    calendar_kind = detect_calendar_row(row) if text_cells or not row[0] else None
    if calendar_kind == "month":
        months = list(filter(None, (try_parse_month(cell) for cell in row if cell)))
        return len(months) < _DAILY_COLUMNS_PER_MONTH * len(set(months))
    if calendar_kind == "month of year":
        return "year" in time_kinds or any(map(parse_month_of_year, text_cells))
    if calendar_kind == "year":
        return any(parse_month_of_year(cell) for cells in rows_below[:5] for cell in cells[:3] if cell)

    month_pattern = TIME_HEADER_PATTERNS["month"]
    if any(
        matches_label(TIME_HEADER_PATTERNS["date"], cell) and not matches_label(month_pattern, cell) for cell in row
    ):
        return False
    if "month" in time_kinds:
        month_indices = [index for index, cell in enumerate(row) if matches_label(month_pattern, cell)]
        return any(
            index < len(cells) and is_time_label(cells[index]) for cells in rows_below[:5] for index in month_indices
        )
    first_cells = [cells[0] for cells in rows_below[:3] if cells and cells[0]]
    distinct_months = {try_parse_month(cell) for cell in first_cells if not is_number(cell)} - {None}
    return len(distinct_months) == 3 and any(map(find_unit_scales, text_cells))
