"""The state that the steps of reading one sheet of sales share, and their operations on text columns."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from ...schemas.errors import WattsiftError
from ..tabular.numbers import NUMBER_PATTERN
from ..tabular.source import TableSource
from ..tabular.table import LINE_COLUMN
from .headers import CALENDAR_PARSERS, detect_calendar_row
from .label_tokens import strip_unit
from .layout import SheetLayout

if TYPE_CHECKING:
    from . import TableOptions

_MAX_SAMPLE_SIZE = 61


class NoSalesDataError(WattsiftError):
    """The sheet contains no monthly sales. Such a sheet is skipped in a workbook that has other sheets."""


def describe_sheet(source: TableSource, sheet_name: str) -> str:
    """Return the subject of a message about the sheet `sheet_name` of `source`."""
    return f"{source}, sheet {sheet_name!r}," if sheet_name else str(source)


class SalesSheet:
    """One sheet, with the reading options and the diagnostics collected so far."""

    def __init__(self, source: TableSource, name: str, layout: SheetLayout, options: "TableOptions") -> None:
        self.name = name
        self.description = describe_sheet(source, name)
        self.layout = layout
        self.options = options
        self._file_stem = source.stem
        body = layout.body.drop(LINE_COLUMN)
        self.columns = {index: body[:, index].alias(layout.get_column_name(index)) for index in range(body.width)}
        """The body's columns by index. Covariates and ignored columns are removed as they are identified."""
        self.calendar_rows = {kind: row for row in layout.header_rows if (kind := detect_calendar_row(row))}
        """The header rows that hold months, years or days, by the result of `detect_calendar_row`."""
        self.diagnostics: list[str] = []
        self.layout_descriptions: list[str] = []
        """Phrases for the diagnostic that describes how the sheet was interpreted."""

    def is_calendar_column(self, column_index: int) -> bool:
        """Return whether there are `calendar_rows`, and each has a calendar label at `column_index`."""
        parsers = {**CALENDAR_PARSERS, "day": str.isdigit}
        return bool(self.calendar_rows) and all(
            parsers[kind](strip_unit(row[column_index] or "")) for kind, row in self.calendar_rows.items()
        )

    def get_header_labels(self, column_index: int) -> list[str | None]:
        """Return the label of the column at `column_index` in each header row."""
        return [row[column_index] for row in self.layout.header_rows]

    def get_header_text(self, column_index: int) -> str:
        """Return the distinct header labels of the column at `column_index`, joined with spaces."""
        return " ".join(dict.fromkeys(filter(None, self.get_header_labels(column_index))))

    def get_metadata_texts(self) -> dict[str, str]:
        """Return the text outside the table that may specify a year or a unit, keyed by a location description."""
        return {
            "the title": " ; ".join(self.layout.titles),
            "the sheet's name": self.name,
            "the file's name": self._file_stem,
        }


class ValueGrid(NamedTuple):
    """The positions of a sheet's sales cells, in row-major order. Each becomes one row of the unpivoted table."""

    value_columns: list[int]
    """The indices of the sheet's columns that contain sales."""
    row_indices: pl.Series
    """For each cell, the index of its row in the body."""
    column_indices: pl.Series
    """For each cell, the index of its column in `value_columns`."""

    def broadcast_column_labels(
        self, labels: list[str] | list[int | None], dtype: type[pl.DataType] = pl.String
    ) -> pl.Series:
        """Return the label of each cell, given one of `labels` for each of `value_columns`."""
        # Error messages about ambiguous dates start with the name of the series.
        return pl.Series("The header", labels, dtype).gather(self.column_indices)


def map_distinct_cells(
    column: pl.Series, parse_cell: Callable[[str], object], dtype: type[pl.DataType] = pl.Int64
) -> pl.Series:
    """Apply `parse_cell` to the non-null cells of `column`, with one call for each distinct value."""
    results_by_cell = {cell: parse_cell(cell) for cell in column.drop_nulls().unique()}
    return column.replace_strict(results_by_cell, default=None, return_dtype=dtype)


def matches_majority(column: pl.Series, predicate: Callable[[str], object]) -> bool:
    """Return whether `predicate` is true for over half of an evenly spaced sample of the non-null cells of `column`."""
    cells = column.drop_nulls()
    sample = cells.gather_every(len(cells) // _MAX_SAMPLE_SIZE + 1)
    return sum(bool(predicate(cell)) for cell in sample) > len(sample) / 2


def is_numeric_column(column: pl.Series) -> bool:
    """Return whether at least half of the distinct cells of `column` are numbers.

    Distinct cells are counted so that a frequent placeholder for missing values, such as "n/a", counts only once.
    """
    cells = column.drop_nulls().unique()
    return 2 * cells.str.contains(NUMBER_PATTERN).sum() >= max(len(cells), 1)
