"""Finds the header of a table in a file or a DataFrame, and reads the rows with their line numbers."""

import csv
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

from ...schemas.errors import WattsiftError
from .numbers import NUMBER_PATTERN
from .sheets import MAX_HEADER_SEARCH_LINES, CellRows, ChunkIterator, SheetReader, open_sheets
from .source import TableSource

LINE_COLUMN = "#line"
"""The name of the line number column, which has 1-based row numbers for Parquet files and DataFrames."""

CHUNK_ROWS = 250_000

HeaderPredicate = Callable[[list[str], CellRows], bool]
"""Returns whether a row is the header, given the row's cells and the following rows."""

_Label = TypeVar("_Label")

_MAX_CELLS = 200_000_000
_MAX_OVERFLOW_FRACTION = 0.01
"""The fraction of the rows that may have more cells than the header before the entire file is rejected."""
_READ_ERRORS = (OSError, EOFError, UnicodeError, csv.Error, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError)


def normalize_header(name: str) -> str:
    """Return the header `name` in snake case.

    >>> normalize_header(" Power (kW)")
    'power_kw'
    """
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def is_scalar_column(column: pl.Series) -> bool:
    """Return False if `column` holds lists, structs or bytes, as a column of a Parquet file or a DataFrame may."""
    return not column.dtype.is_nested() and column.dtype != pl.Binary


def format_labels(labels: Iterable[_Label], max_count: int = 6, format_label: Callable[[_Label], str] = repr) -> str:
    """Format the first `max_count` distinct `labels` for a message, followed by the number of the others."""
    distinct_labels = list(dict.fromkeys(labels))
    text = ", ".join(map(format_label, distinct_labels[:max_count]))
    if len(distinct_labels) > max_count:
        text += f" and {len(distinct_labels) - max_count} more"
    return text


def format_skipped_counts(subject: str, counts_by_reason: Mapping[str, int]) -> list[str]:
    """Return one diagnostic with the nonzero `counts_by_reason` of skipped items, or none if all counts are zero.

    `subject` is the plural noun for the items, such as "Readings".
    """
    formatted_counts = ", ".join(f"{count:,} {reason}" for reason, count in counts_by_reason.items() if count)
    return [f"{subject} left out: {formatted_counts}."] if formatted_counts else []


@contextmanager
def translate_read_errors(source: TableSource) -> Iterator[None]:
    """Convert I/O, decoding and polars errors to a WattsiftError that names `source`."""
    try:
        yield
    except _READ_ERRORS as error:
        first_line = str(error).partition("\n")[0]
        raise WattsiftError(f"{source} can't be read as a table: {first_line}") from error


@dataclass(frozen=True)
class TableReader:
    """Reads the rows below the header of one sheet."""

    source: TableSource
    header: list[str]
    """The header's cells, not normalized."""
    title_rows: CellRows
    """The rows above the header."""
    sheet: SheetReader
    separator: str
    skipped_line_count: int

    def iter_chunks(self, names_by_index: Mapping[int, str], chunk_rows: int = CHUNK_ROWS) -> ChunkIterator:
        """Yield LINE_COLUMN and the columns in `names_by_index`, for the non-empty rows.

        Text is stripped, and blank text is null.
        """
        overflow_column = str(len(self.header))
        next_line_number = self.skipped_line_count + 1
        overflow_count = 0
        with translate_read_errors(self.source):
            selected_columns = [pl.col(str(index)).alias(name) for index, name in names_by_index.items()]
            blocks = self.sheet.iter_blocks(
                separator=self.separator,
                skipped_line_count=self.skipped_line_count,
                column_count=len(self.header),
                column_indices=list(names_by_index),
                block_rows=chunk_rows,
            )
            for block, fraction_read in blocks:
                table = block.with_row_index(LINE_COLUMN, next_line_number)
                next_line_number += block.height
                may_have_empty_rows = all(column.null_count() for column in block)
                if may_have_empty_rows:
                    table = table.filter(pl.any_horizontal(pl.exclude(LINE_COLUMN).is_not_null()))
                if overflow_column in table and table[overflow_column].count():
                    overflow_cells = table[overflow_column]
                    overflow_count += overflow_cells.count()
                    if overflow_count > max(_MAX_OVERFLOW_FRACTION * (next_line_number - self.skipped_line_count), 1):
                        raise self._build_overflow_error(table.filter(overflow_cells.is_not_null())[LINE_COLUMN][0])
                    # The cells of an overflowing row may have shifted between columns, so all values are discarded.
                    table = table.select(LINE_COLUMN, pl.when(overflow_cells.is_null()).then(pl.exclude(LINE_COLUMN)))
                yield table.select(LINE_COLUMN, *selected_columns), fraction_read

    def read_columns(self, names_by_index: Mapping[int, str]) -> pl.DataFrame:
        """Return LINE_COLUMN and the columns in `names_by_index` as one table of at most _MAX_CELLS cells."""
        tables = []
        cell_count = 0
        for table, _ in self.iter_chunks(names_by_index):
            tables.append(table)
            cell_count += table.height * len(names_by_index)
            if cell_count > _MAX_CELLS:
                raise WattsiftError(f"{self.source} has over {_MAX_CELLS:,} cells. Split it.")
        empty_table = pl.DataFrame(schema={LINE_COLUMN: pl.UInt32} | dict.fromkeys(names_by_index.values(), pl.String))
        return pl.concat(tables or [empty_table], rechunk=True)

    def _build_overflow_error(self, line_number: int) -> WattsiftError:
        return WattsiftError(
            f"{self.source}, line {line_number}, has more cells than the header, as do other lines. "
            "Put quotes around values that contain the separator, such as decimal commas."
        )


def find_table(
    source: TableSource, encoding: str | None, is_header: HeaderPredicate, diagnostics: list[str]
) -> TableReader | None:
    """Return a reader for the first sheet of `source` that has a row satisfying `is_header`, or None."""
    with translate_read_errors(source):
        sheet_tables = [_find_table_in_sheet(source, sheet, is_header) for sheet in open_sheets(source, encoding)]
    tables = [table for table in sheet_tables if table is not None]
    if not tables:
        return None
    table, *other_tables = tables
    if other_tables:
        other_names = ", ".join(repr(other_table.sheet.name) for other_table in other_tables)
        diagnostics.append(f"Only the sheet {table.sheet.name!r} was read, though {other_names} could be too.")
    diagnostics += [message for message in table.sheet.diagnostics if message not in diagnostics]
    return table


def build_missing_header_error(source: TableSource, encoding: str | None, expected_header: str) -> WattsiftError:
    """Return the error for a `source` that lacks the columns that `expected_header` describes."""
    with translate_read_errors(source):
        sheet = next(open_sheets(source, encoding), None)
        if sheet and sheet.has_column_names:
            column_names = ", ".join(map(normalize_header, sheet.get_head_rows()[""][0]))
            columns_description = f"the columns {column_names}" if column_names else "no columns"
            return WattsiftError(f"{source} has {columns_description}. It needs {expected_header}.")
    message = f"{source} has no header with {expected_header} in its first {MAX_HEADER_SEARCH_LINES} lines."
    return WattsiftError(" ".join([message, *(sheet.diagnostics if sheet else ())]))


def read_table(
    source: TableSource,
    encoding: str | None,
    is_header: Callable[[list[str]], bool],
    expected_header: str,
    default_names: Sequence[str] = (),
    diagnostics: list[str] | None = None,
) -> pl.DataFrame:
    """Return LINE_COLUMN and the non-empty rows of `source`, with normalized column names.

    Parquet files and DataFrames keep their dtypes, and other cells are text. Text is stripped, and blank text is null.

    Args:
        source: The file or DataFrame.
        encoding: The encoding of a text file, or None to detect it.
        is_header: Returns whether a line is the header, given the normalized cells.
        expected_header: A description of the header, for the error message if no header is found.
        default_names: The column names of a file that has only numbers and no header.
        diagnostics: Receives messages for the user about the interpretation of `source`.
    """

    def is_header_row(cells: list[str], _rows_below: CellRows) -> bool:
        return is_header([normalize_header(cell) for cell in cells])

    table = find_table(source, encoding, is_header_row, [] if diagnostics is None else diagnostics)
    if table is None and default_names:
        table = _find_headerless_table(source, encoding, default_names)
    if table is None:
        raise build_missing_header_error(source, encoding, expected_header)
    names = [normalize_header(cell) for cell in table.header]
    reject_duplicate_columns(source, filter(None, names))
    rows = table.read_columns({index: name or f"#{index}" for index, name in enumerate(names)})
    if rows.is_empty():
        raise WattsiftError(f"{source} has a header but no rows.")
    return rows


def reject_duplicate_columns(source: TableSource, names: Iterable[str]) -> None:
    for name, occurrence_count in Counter(names).items():
        if occurrence_count > 1:
            raise WattsiftError(f"{source} has more than one column named {name}. Keep one.")


def read_cells(source: TableSource, encoding: str | None, diagnostics: list[str]) -> list[tuple[str, pl.DataFrame]]:
    """Return the name and the non-empty rows of each sheet: LINE_COLUMN, then text columns named "0", "1" and so on.

    A source that is not a workbook has one sheet, named "". The column names of a Parquet file, a DataFrame or a JSON
    Lines file are returned as line 0.
    """
    sheets = []
    with translate_read_errors(source):
        for sheet in open_sheets(source, encoding):
            separator, head_rows = next(iter(sheet.get_head_rows().items()))
            column_count = max(map(len, head_rows), default=0)
            table = TableReader(
                source,
                header=[""] * column_count,
                title_rows=[],
                sheet=sheet,
                separator=separator,
                skipped_line_count=0,
            )
            cells = table.read_columns({index: str(index) for index in range(column_count)})
            cells = cells.with_columns(pl.exclude(LINE_COLUMN).cast(pl.String))
            if sheet.has_column_names:
                name_row = pl.DataFrame([[0, *head_rows[0]]], cells.schema, orient="row")
                cells = pl.concat([name_row, cells])
            sheets.append((sheet.name, cells))
            diagnostics += sheet.diagnostics
    return sheets


def read_header_candidates(source: TableSource, encoding: str | None) -> list[list[str]]:
    """Return the normalized cells of every row of `source` that could be the header."""
    with translate_read_errors(source):
        return [
            [normalize_header(cell) for cell in rows[row_index]]
            for sheet in open_sheets(source, encoding)
            for row_index, _, rows in _iter_header_candidates(sheet)
        ]


def _iter_header_candidates(sheet: SheetReader) -> Iterator[tuple[int, str, CellRows]]:
    """Yield the row index, the separator and the split rows for each header candidate in `sheet`."""
    rows_by_separator = sheet.get_head_rows()
    for row_index in range(1 if sheet.has_column_names else MAX_HEADER_SEARCH_LINES):
        for separator, rows in rows_by_separator.items():
            if row_index < len(rows):
                yield row_index, separator, rows


def _find_table_in_sheet(source: TableSource, sheet: SheetReader, is_header: HeaderPredicate) -> TableReader | None:
    for row_index, separator, rows in _iter_header_candidates(sheet):
        if is_header(rows[row_index], rows[row_index + 1 :]):
            return TableReader(
                source,
                header=rows[row_index],
                title_rows=rows[:row_index],
                sheet=sheet,
                separator=separator,
                skipped_line_count=0 if sheet.has_column_names else row_index + 1,
            )
    return None


def _find_headerless_table(source: TableSource, encoding: str | None, names: Sequence[str]) -> TableReader | None:
    """Return a reader that starts at the first row with exactly one number for each of `names`, or None."""
    with translate_read_errors(source):
        for sheet in open_sheets(source, encoding):
            if sheet.has_column_names:
                continue
            for row_index, separator, rows in _iter_header_candidates(sheet):
                if _is_numeric_row(rows[row_index], len(names)):
                    return TableReader(
                        source,
                        header=list(names),
                        title_rows=rows[:row_index],
                        sheet=sheet,
                        separator=separator,
                        skipped_line_count=row_index,
                    )
    return None


def _is_numeric_row(cells: list[str], column_count: int) -> bool:
    """Return whether `cells` holds `column_count` numbers, followed only by empty cells."""
    return (
        len(cells) >= column_count
        and all(re.match(NUMBER_PATTERN, cell.strip()) for cell in cells[:column_count])
        and not any(cells[column_count:])
    )
