"""Blockwise readers for delimited text, JSON Lines, Parquet, DataFrames and workbooks.

In every block, the columns are named by their index: "0", "1" and so on.
"""

import csv
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import polars as pl

from ...schemas.errors import WattsiftError
from .source import DataFrameSource, TableSource
from .text import HEAD_BYTES, TextFile, has_unpaired_quote, open_binary

MAX_HEADER_SEARCH_LINES = 100
"""The number of lines at the start of a sheet that are searched for a header."""

CellRows = list[list[str]]
ChunkIterator = Iterator[tuple[pl.DataFrame, float]]
"""Tables, each with the fraction of the source that has been read."""

_HEAD_ROWS = 2 * MAX_HEADER_SEARCH_LINES
_SEPARATORS = "\t;|,"
_PARQUET_SIGNATURE = b"PAR1"
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_DOCUMENT_PATTERN = re.compile(r"\s*(\[\s*\{|\{ *\n)")
_JSON_DETECTION_LINES = 10
_ESTIMATED_ROW_LENGTH = 40
_MAX_HEADER_RECORD_LINES = 20
_MAX_WORKBOOK_BYTES = 256 << 20


class SheetReader:
    """Reads one grid of cells: a worksheet of a workbook, or the entire content of any other source."""

    name = ""
    has_column_names = False
    """Whether the first row of `get_head_rows` holds column names from a schema, and is not a line of the file."""
    diagnostics: Sequence[str] = ()
    """Messages for the user about the decoding of the sheet."""

    def get_head_rows(self) -> dict[str, CellRows]:
        """Return the first rows as split by each candidate separator, with the most likely separator first."""
        raise NotImplementedError

    def iter_blocks(
        self, separator: str, skipped_line_count: int, column_count: int, column_indices: Sequence[int], block_rows: int
    ) -> ChunkIterator:
        """Yield the columns at `column_indices` in blocks of about `block_rows` rows.

        Text is stripped, and blank text is null. For delimited text, a block also has the column at index
        `column_count`, which is non-null in the rows that have too many cells.
        """
        raise NotImplementedError


def open_sheets(source: TableSource, encoding: str | None) -> Iterator[SheetReader]:
    """Yield a reader for each sheet of `source`. The format of a file is detected from the content."""
    if isinstance(source, DataFrameSource):
        yield _ColumnarReader(source.table.lazy())
        return
    with open_binary(source) as (file, _):
        head = file.read(HEAD_BYTES)
    if head.startswith(_PARQUET_SIGNATURE):
        yield _ColumnarReader(pl.scan_parquet(source, glob=False))
    elif head.startswith(_WORKBOOK_SIGNATURES):
        yield from _open_workbook(source)
    else:
        yield _create_text_reader(TextFile(source, head, encoding))


def _create_text_reader(text_file: TextFile) -> SheetReader:
    if _JSON_DOCUMENT_PATTERN.match("\n".join(text_file.head_lines[:2])):
        raise WattsiftError(
            f"{text_file.path} is one JSON document. Save it as JSON Lines, with one record per line, or as CSV."
        )
    lines = text_file.head_lines[:_JSON_DETECTION_LINES]
    is_json_object = [line.lstrip().startswith("{") for line in lines if line.strip()]
    if any(is_json_object[:1]) or 2 * sum(is_json_object) > len(is_json_object):
        return _JsonLinesReader(text_file)
    return _DelimitedTextReader(text_file)


class _DelimitedTextReader(SheetReader):
    def __init__(self, text_file: TextFile) -> None:
        self._text_file = text_file
        self.diagnostics = text_file.diagnostics

    def get_head_rows(self) -> dict[str, CellRows]:
        lines = self._text_file.head_lines[:_HEAD_ROWS]
        rows_by_separator = {separator: _split_lines(lines, separator) for separator in _SEPARATORS}

        def count_equal_width_rows(separator: str) -> int:
            width_counts = Counter(len(row) for row in rows_by_separator[separator] if len(row) > 1)
            return max(width_counts.values(), default=0)

        ranked_separators = sorted(rows_by_separator, key=count_equal_width_rows, reverse=True)
        return {separator: rows_by_separator[separator] for separator in ranked_separators}

    def iter_blocks(
        self, separator: str, skipped_line_count: int, column_count: int, column_indices: Sequence[int], block_rows: int
    ) -> ChunkIterator:
        header = separator.join(str(index) for index in range(column_count + 1)) + "\n"
        padding_characters = [character for character in ' \t"' if character != separator]
        block_length = block_rows * _ESTIMATED_ROW_LENGTH
        for text, fraction_read in self._text_file.iter_blocks(skipped_line_count, block_length, has_quoting=True):
            try:
                table = pl.read_csv(
                    (header + text).encode(),
                    separator=separator,
                    infer_schema=False,
                    columns=[*map(str, column_indices), str(column_count)],
                    truncate_ragged_lines=True,
                )
            except pl.exceptions.ComputeError as error:
                if line := next(filter(has_unpaired_quote, text.split("\n")), None):
                    cell = list(filter(has_unpaired_quote, line.split(separator)))[-1]
                    raise WattsiftError(f"{self._text_file.path} has an unpaired quote in {cell[:80]!r}.") from error
                raise
            if not text.isascii() or any(character in text for character in padding_characters):
                table = _strip_text_columns(table)
            yield table, fraction_read


def _split_lines(lines: list[str], separator: str) -> CellRows:
    """Return one row for each of `lines`.

    A record with line breaks inside quotes is returned at the index of the last line. The other lines are empty rows.
    """
    rows: CellRows = []
    while len(rows) < len(lines):
        next_lines = lines[len(rows) : len(rows) + _MAX_HEADER_RECORD_LINES]
        quote_counts = accumulate(line.count('"') for line in next_lines)
        record_line_count = next(
            (line_count for line_count, quote_count in enumerate(quote_counts, 1) if quote_count % 2 == 0), 1
        )
        reader = csv.reader((f"{line}\n" for line in next_lines[:record_line_count]), delimiter=separator)
        row = next(reader)
        rows += [[]] * (reader.line_num - 1) + [row]
    return rows


class _JsonLinesReader(SheetReader):
    has_column_names = True

    def __init__(self, text_file: TextFile) -> None:
        self._text_file = text_file
        self.diagnostics = text_file.diagnostics
        self._head_records: list[dict[str, object]] = []
        for line in text_file.head_lines:
            with suppress(ValueError, RecursionError):
                record = json.loads(line)
                if isinstance(record, dict):
                    self._head_records.append(record)
        self._keys = list(dict.fromkeys(key for record in self._head_records for key in record))

    def get_head_rows(self) -> dict[str, CellRows]:
        records = self._head_records[:MAX_HEADER_SEARCH_LINES]
        rows = [[str(record.get(key, "")) for key in self._keys] for record in records]
        return {"": [self._keys, *rows]}

    def iter_blocks(
        self, separator: str, skipped_line_count: int, column_count: int, column_indices: Sequence[int], block_rows: int
    ) -> ChunkIterator:
        block_length = block_rows * _ESTIMATED_ROW_LENGTH
        for text, fraction_read in self._text_file.iter_blocks(0, block_length, has_quoting=False):
            lines = pl.Series(text.removesuffix("\n").split("\n"))
            columns = {
                str(index): lines.str.json_path_match(f"$[{json.dumps(self._keys[index], ensure_ascii=False)}]")
                for index in column_indices
            }
            null_masks = [column.is_null() for column in columns.values()]
            is_malformed = pl.select(pl.all_horizontal(lines.str.strip_chars() != "", *null_masks)).to_series()
            # With the marker, a malformed line is counted as rejected instead of being dropped as an empty row.
            marker = pl.when(is_malformed).then(pl.lit("?")).alias("#malformed")
            yield _strip_text_columns(pl.DataFrame(columns)).with_columns(marker), fraction_read


class _ColumnarReader(SheetReader):
    """Reads the typed columns of a Parquet file or a DataFrame."""

    has_column_names = True

    def __init__(self, frame: pl.LazyFrame) -> None:
        self._frame = frame

    def get_head_rows(self) -> dict[str, CellRows]:
        return {"": [self._frame.collect_schema().names()]}

    def iter_blocks(
        self, separator: str, skipped_line_count: int, column_count: int, column_indices: Sequence[int], block_rows: int
    ) -> ChunkIterator:
        row_count = self._frame.select(pl.len()).collect().item()
        selected_columns = self._frame.select(pl.nth(index).alias(str(index)) for index in column_indices)
        # Later steps cast columns to String, which polars does not support for Duration.
        selected_columns = selected_columns.with_columns(pl.selectors.duration().dt.to_string())
        for start_index in range(0, row_count, block_rows):
            fraction_read = min((start_index + block_rows) / row_count, 1)
            yield _strip_text_columns(selected_columns.slice(start_index, block_rows).collect()), fraction_read


class _WorksheetReader(SheetReader):
    def __init__(self, name: str, cells: pl.DataFrame) -> None:
        self.name = name
        self._cells = cells

    def get_head_rows(self) -> dict[str, CellRows]:
        return {"": [[cell or "" for cell in row] for row in self._cells.head(_HEAD_ROWS).rows()]}

    def iter_blocks(
        self, separator: str, skipped_line_count: int, column_count: int, column_indices: Sequence[int], block_rows: int
    ) -> ChunkIterator:
        row_count = self._cells.height
        selected_columns = self._cells.select(pl.nth(index).alias(str(index)) for index in column_indices)
        for start_index in range(skipped_line_count, row_count, block_rows):
            fraction_read = min((start_index + block_rows) / row_count, 1)
            yield _strip_text_columns(selected_columns.slice(start_index, block_rows)), fraction_read


def _strip_text_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Strip whitespace from the String columns of `table`, and replace empty strings with null."""
    table = table.with_columns(pl.col(pl.String).str.strip_chars())
    names_with_blanks = [column.name for column in table.select(pl.col(pl.String)) if column.str.len_bytes().min() == 0]
    return table.with_columns(pl.col(names_with_blanks).replace("", None))


def _open_workbook(path: Path) -> Iterator[SheetReader]:
    """Yield a reader for each worksheet of `path`, with the visible worksheets first."""
    import fastexcel

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if not any(name.startswith("xl/") or name == "content.xml" for name in archive.namelist()):
                raise WattsiftError(f"{path} is a zip archive. Unpack it first.")
            if sum(member.file_size for member in archive.infolist()) > _MAX_WORKBOOK_BYTES:
                raise WattsiftError(f"{path} unpacks to over {_MAX_WORKBOOK_BYTES >> 20} MB. Save it as CSV.")
    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        sheets = (
            workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in workbook.sheet_names
        )
        for sheet in sorted(sheets, key=lambda sheet: sheet.visible != "visible"):
            yield _WorksheetReader(sheet.name, sheet.to_polars().cast(pl.String))
    except fastexcel.FastExcelError as error:
        raise WattsiftError(f"{path} can't be read as a workbook: {str(error).splitlines()[0]}") from error
