"""Split a sheet of sales into titles, header and body."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from ..tabular.months import parse_month_of_year, parse_year
from ..tabular.numbers import NUMBER_PATTERN
from ..tabular.sheets import MAX_HEADER_SEARCH_LINES
from ..tabular.table import LINE_COLUMN
from .headers import CellRow, count_filled_cells, detect_calendar_row, is_number, is_time_label
from .label_tokens import TIME_HEADER_PATTERNS, find_unit_scales, is_other_measure, matches_label, strip_unit


class SheetLayout(NamedTuple):
    titles: list[str]
    """The text of each row above the header."""
    header_rows: list[list[str | None]]
    """The header rows, from top to bottom. The label of a merged cell is repeated in each column that it spans."""
    body: pl.DataFrame
    """LINE_COLUMN, followed by the cells as text."""

    def get_column_name(self, column_index: int) -> str:
        """Return the lowest header label at `column_index`, or a name such as "column 3" if there is no label."""
        return next(
            (label for row in reversed(self.header_rows) if (label := row[column_index])), f"column {column_index + 1}"
        )


def find_sheet_layout(cells: pl.DataFrame) -> SheetLayout | None:
    """Return the layout of `cells`, or None if there is no header followed by values for a month or a year.

    The header consists of as many rows above the body as are needed to name the columns.
    """
    rows = cells.drop(LINE_COLUMN).head(MAX_HEADER_SEARCH_LINES + 1).rows()
    is_calendar_row = [bool(detect_calendar_row(row)) or _is_single_year_header(row) for row in rows]
    is_value_row = [not is_calendar_row[row_index] and any(map(is_number, row)) for row_index, row in enumerate(rows)]
    is_label_row = [not is_value_row[row_index] and count_filled_cells(row) > 1 for row_index, row in enumerate(rows)]

    for body_start_index, first_data_row in enumerate(rows):
        follows_labels = is_value_row[body_start_index] and any(is_label_row[:body_start_index])
        if not follows_labels or count_filled_cells(first_data_row) < 2:
            continue
        if any(is_calendar_row[:body_start_index]) or _has_time_and_value(first_data_row):
            break
    else:
        return None

    # Rows without values, such as section headings, may precede the first data row but still belong to the body.
    while body_start_index:
        previous_index = body_start_index - 1
        if is_calendar_row[previous_index] or (
            is_label_row[previous_index] and _is_header_row(rows[previous_index], first_data_row)
        ):
            break
        body_start_index = previous_index
    if not body_start_index:
        return None

    header_start_index = body_start_index - 1
    while (
        header_start_index
        and not is_value_row[header_start_index - 1]
        and _is_header_extension(
            rows[header_start_index - 1], rows[header_start_index:body_start_index], first_data_row
        )
    ):
        header_start_index -= 1
    while header_start_index and _is_merged_year_row(rows[header_start_index - 1]):
        header_start_index -= 1

    layout = SheetLayout(
        titles=[" ".join(filter(None, row)) for row in rows[:header_start_index]],
        header_rows=_expand_merged_cells(rows[header_start_index:body_start_index]),
        body=cells[body_start_index:],
    )
    return _convert_sections_to_column(layout)


def _convert_sections_to_column(layout: SheetLayout) -> SheetLayout:
    """Return `layout` without repeated header rows, and with the section headings converted to a first column.

    Headings, such as years or regions, are converted only if the row labels alone are not unique.
    """
    titles, header_rows, body = layout
    cells = body.drop(LINE_COLUMN)
    header_matches = (
        pl.col(name).eq_missing(label) for name, label in zip(cells.columns, header_rows[-1], strict=True)
    )
    is_repeated_header = cells.select(pl.all_horizontal(header_matches)).to_series()
    has_single_cell = pl.sum_horizontal(pl.all().is_not_null()) == 1
    single_cells = cells.select(pl.when(has_single_cell).then(pl.coalesce(pl.all()))).to_series()
    # A month name that is the only cell of a row is a month without values, and not a heading.
    month_labels = [cell for cell in single_cells.drop_nulls().unique() if parse_month_of_year(cell)]
    headings = single_cells.set(single_cells.is_in(month_labels).fill_null(False), None)
    is_data_row = single_cells.is_null() & ~is_repeated_header
    label_columns = [
        column
        for index, column in enumerate(cells.filter(is_data_row))
        if index == 0 or not column.str.contains(NUMBER_PATTERN).any()
    ]
    # If each section repeats the header, the first section's heading is the last title.
    first_heading = titles[-1] if titles and is_repeated_header.any() else pl.lit(None)
    sections = headings.forward_fill().fill_null(first_heading)
    section_count = sections.filter(is_data_row).drop_nulls().n_unique()
    if section_count < 2 or not pl.DataFrame(label_columns).is_duplicated().any():
        return SheetLayout(titles, header_rows, body.filter(~is_repeated_header))

    column_name = "section"
    years = sections.str.extract(r"\b(19[5-9]\d|20\d\d)")
    if years.filter(is_data_row).count() > is_data_row.sum() / 2:
        column_name = "year"
        sections = years
    section_column = pl.when(is_data_row).then(sections).alias(column_name)
    return SheetLayout(
        titles=titles,
        header_rows=[*([None, *row] for row in header_rows[:-1]), [column_name, *header_rows[-1]]],
        body=body.select(LINE_COLUMN, section_column, pl.exclude(LINE_COLUMN)).filter(~is_repeated_header),
    )


def _is_single_year_header(row: CellRow) -> bool:
    """Return whether `row` names a month column and has years as its only numbers, as in "Month, 2024"."""
    numbers = [cell for cell in row if cell and is_number(cell)]
    return bool(numbers) and matches_label(TIME_HEADER_PATTERNS["month"], row[0]) and all(map(parse_year, numbers))


def _has_time_and_value(row: CellRow) -> bool:
    """Return whether `row` has a time label, and a number or another time label in a different cell."""
    time_indices = {index for index, cell in enumerate(row) if is_time_label(cell)}
    number_indices = {index for index, cell in enumerate(row) if is_number(cell)}
    return bool(time_indices) and len(time_indices | number_indices) > 1


def _is_header_row(row: CellRow, data_row: CellRow) -> bool:
    """Return whether `row` labels the numbers of `data_row`, unlike a month without values or a section heading."""
    cell_pairs = list(zip(row, data_row, strict=True))
    labels_above_numbers = [cell for cell, data_cell in cell_pairs if cell and is_number(data_cell)]
    has_own_time = any(is_time_label(cell) and is_time_label(data_cell) for cell, data_cell in cell_pairs)
    return any(re.search(r"\w", label) for label in labels_above_numbers) and not has_own_time


def _is_merged_year_row(row: CellRow) -> bool:
    return not row[0] and any(row) and all(parse_year(cell) for cell in row if cell)


def _is_header_extension(row: CellRow, header_rows: Sequence[CellRow], data_row: CellRow) -> bool:
    """Return whether `row` belongs to the `header_rows` below it.

    This holds if `row` is a calendar row, or if a column of `data_row` has an ambiguous, empty or unit-only header.
    """
    if count_filled_cells(row) < 2 and (row[0] or any(map(find_unit_scales, row))):
        return False
    labels_by_column = zip(*_expand_merged_cells(header_rows), strict=True)
    names = [labels for labels, cell in zip(labels_by_column, data_row, strict=True) if cell]
    has_duplicate_names = len(set(names)) < len(names)
    has_unnamed_column = any(not any(labels) for labels in names) and not detect_calendar_row(header_rows[0])
    has_unit_only_label = any(not is_other_measure(cell) and not strip_unit(cell) for cell in header_rows[0] if cell)
    return has_duplicate_names or has_unnamed_column or has_unit_only_label or bool(detect_calendar_row(row))


def _expand_merged_cells(header_rows: Sequence[CellRow]) -> list[list[str | None]]:
    """Return `header_rows` with each label repeated to the right, over columns that only lower rows label."""
    expanded_rows = [list(row) for row in header_rows]
    for row_index, row in enumerate(expanded_rows[:-1]):
        for column_index in range(1, len(row)):
            has_upper_label = any(upper_row[column_index] for upper_row in header_rows[: row_index + 1])
            has_lower_label = any(lower_row[column_index] for lower_row in header_rows[row_index + 1 :])
            if has_lower_label and not has_upper_label:
                row[column_index] = row[column_index - 1]
    return expanded_rows
