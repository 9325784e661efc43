"""Find the columns and header rows of a sheet that state the time, and derive the month and day of each sales cell."""

import re
from collections.abc import Callable

import polars as pl

from ...schemas.errors import WattsiftError
from ..tabular.months import YEAR_PATTERN, parse_month_of_year, parse_months_and_days, parse_year, try_parse_month
from .label_tokens import TIME_HEADER_PATTERNS, matches_label, strip_unit
from .sheet import NoSalesDataError, SalesSheet, ValueGrid, is_numeric_column, map_distinct_cells, matches_majority

_TIME_COLUMN_RULES: dict[str, tuple[re.Pattern[str], Callable[[str], object]]] = {
    "month": (TIME_HEADER_PATTERNS["month"], try_parse_month),
    "date": (TIME_HEADER_PATTERNS["date"], try_parse_month),
    "year": (TIME_HEADER_PATTERNS["year"], parse_year),
    "month of year": (TIME_HEADER_PATTERNS["month"], parse_month_of_year),
    "day": (TIME_HEADER_PATTERNS["day"], re.compile(r"\d\d?(\.0|일|日)?").fullmatch),
}
"""The name pattern and the cell predicate of each kind of time column, in order of precedence."""


def find_time_columns(sheet: SalesSheet) -> dict[str, int]:
    """Return the index of each kind of time column that `sheet` has. Matches by name precede matches by content."""
    time_columns: dict[str, int] = {}
    candidate_columns = {
        column_index: column
        for column_index, column in sheet.columns.items()
        if not sheet.is_calendar_column(column_index)
    }
    for match_by_name in (True, False):
        for kind, (name_pattern, is_valid_cell) in _TIME_COLUMN_RULES.items():
            for column_index, column in candidate_columns.items():
                if kind in time_columns or kind in sheet.calendar_rows or column_index in time_columns.values():
                    continue
                if match_by_name:
                    is_eligible = matches_label(name_pattern, column.name)
                else:
                    is_eligible = _can_match_by_content(sheet, kind, column_index, time_columns)
                if is_eligible and matches_majority(column, is_valid_cell):
                    time_columns[kind] = column_index
    return time_columns


def _can_match_by_content(sheet: SalesSheet, kind: str, column_index: int, time_columns: dict[str, int]) -> bool:
    """Return whether the column at `column_index` may be a time column of `kind` without a matching name."""
    has_months = "month" in time_columns or "date" in time_columns or "month" in sheet.calendar_rows
    if kind in ("day", "month") or has_months:
        return False
    if kind == "year" or not is_numeric_column(sheet.columns[column_index]):
        return True
    # Other numbers are ambiguous, so only the first column qualifies.
    return column_index == 0 and (kind == "date" or "year" in sheet.calendar_rows)


def parse_cell_times(sheet: SalesSheet, time_columns: dict[str, int], grid: ValueGrid) -> tuple[pl.Series, pl.Series]:
    """Return the month number and the day of the month of each cell of `grid`, with null for an unspecified field."""
    labels_by_kind = {kind: sheet.columns[index].gather(grid.row_indices) for kind, index in time_columns.items()}
    locations_by_kind = {kind: f"in {sheet.columns[index].name!r}" for kind, index in time_columns.items()}
    for kind, row in sheet.calendar_rows.items():
        labels_by_kind[kind] = grid.broadcast_column_labels(
            [strip_unit(row[index] or "") for index in grid.value_columns]
        )
        locations_by_kind[kind] = "across the columns"
    days = map_distinct_cells(labels_by_kind["day"], _parse_day) if "day" in labels_by_kind else None

    month_kind = next((kind for kind in ("month", "date") if kind in labels_by_kind), None)
    has_yearless_month_header = "month of year" in sheet.calendar_rows and "month" not in sheet.calendar_rows
    if month_kind and not has_yearless_month_header:
        months, parsed_days = parse_months_and_days(labels_by_kind[month_kind], sheet.options.date_order)
        sheet.layout_descriptions.append(f"months {locations_by_kind[month_kind]}")
        if days is None and "date" in labels_by_kind and not parsed_days.count():
            _, parsed_days = parse_months_and_days(labels_by_kind["date"], sheet.options.date_order or "dmy")
        return months, parsed_days if days is None else days

    if "month of year" not in labels_by_kind:
        raise NoSalesDataError(f"{sheet.description} has no months, in a column or across its header.")
    months_of_year = map_distinct_cells(labels_by_kind["month of year"], parse_month_of_year)
    if "year" in labels_by_kind:
        years = map_distinct_cells(labels_by_kind["year"], parse_year)
    else:
        years, locations_by_kind["year"] = _infer_years(sheet, grid)
    _reject_fiscal_years(sheet, months_of_year, years, locations_by_kind["year"])
    sheet.layout_descriptions.append(
        f"months {locations_by_kind['month of year']} and years {locations_by_kind['year']}"
    )
    if days is None:
        days = months_of_year.clear(len(months_of_year))
    return years * 12 + months_of_year - 1, days


def _parse_day(cell: str) -> int | None:
    match = re.match(r"\d\d?", cell)
    return int(match[0]) if match else None


def _infer_years(sheet: SalesSheet, grid: ValueGrid) -> tuple[pl.Series, str]:
    """Return the year of each cell of `grid`, from the header or the metadata of `sheet`, and that location's name."""
    years_by_column = [YEAR_PATTERN.findall(sheet.get_header_text(index)) for index in grid.value_columns]
    if any(years_by_column):
        column_years = [int(years[0]) if len(years) == 1 else None for years in years_by_column]
        return grid.broadcast_column_labels(column_years, pl.Int64), "in the header"
    for location, text in sheet.get_metadata_texts().items():
        distinct_years = set(YEAR_PATTERN.findall(text))
        if len(distinct_years) == 1:
            year = int(distinct_years.pop())
            return grid.broadcast_column_labels([year for _ in grid.value_columns], pl.Int64), f"from {location}"
    raise WattsiftError(f"{sheet.description} has months without a year. Add a year column.")


def _reject_fiscal_years(sheet: SalesSheet, months_of_year: pl.Series, years: pl.Series, year_location: str) -> None:
    """Raise `WattsiftError` if January follows December in `months_of_year` without a change in `years`."""
    month_order = months_of_year.drop_nulls().unique(maintain_order=True)
    january_follows_december = ((month_order == 12) & (month_order.shift(-1) == 1)).any()
    times = pl.DataFrame({"month_of_year": months_of_year, "year": years}).drop_nulls()
    december_year = times.filter(month_of_year=12)["year"].first()
    january_year = times.filter(month_of_year=1)["year"].first()
    if january_follows_december and december_year == january_year:
        raise WattsiftError(
            f"{sheet.description} has years {year_location} that continue from December to January, as fiscal years "
            "do. Write each month with its calendar year, such as 2024-04."
        )
