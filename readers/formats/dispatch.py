"""Detect a file's format from its content. The module of a format is imported only after that format is detected."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from ...schemas.errors import WattsiftError
from ...schemas.reading_table import READING_COLUMNS, add_missing_columns
from ..rows import ReadOptions
from ..tabular.sheets import ChunkIterator
from ..tabular.table import CHUNK_ROWS

if TYPE_CHECKING:
    from .houses import DatasetHouse

_PREFIX_BYTES = 1 << 16
_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_BOM_AND_WHITESPACE = b"\xef\xbb\xbf\xff\xfe \t\r\n"
_ESPI_PATTERN = re.compile(rb"naesb\.org/espi|<(\w+:)?(UsagePoint|IntervalBlock)\b")
_P1_REGISTER_PATTERN = re.compile(rb"^1-[01]:1\.8\.\d([.*]255)?\([\d.]+\*k?Wh\)", re.MULTILINE | re.IGNORECASE)
_P1_END_PATTERN = re.compile(rb"^!([0-9A-Fa-f]{1,4})?\s*$", re.MULTILINE)


def read_detected_format(path: Path, options: ReadOptions, diagnostics: list[str]) -> ChunkIterator | None:
    """Return the readings at `path` in chunks, or None if it has none of the formats in this package.

    Diagnostics are appended to `diagnostics`, which is complete only after the last chunk has been read.
    """
    houses = find_houses(path)
    if houses is not None:
        from .houses import read_mains

        return _normalize_chunks(path, read_mains(houses, diagnostics))
    prefix = _read_prefix(path)
    ascii_prefix = prefix.replace(b"\0", b"")  # Without its zero bytes, UTF-16 also matches the patterns.
    if ascii_prefix.lstrip(_BOM_AND_WHITESPACE).startswith(b"<") and _ESPI_PATTERN.search(ascii_prefix):
        from .green_button import read_green_button

        return _normalize_chunks(path, read_green_button(path, diagnostics))
    if _P1_REGISTER_PATTERN.search(prefix) and _P1_END_PATTERN.search(prefix):
        from .dsmr import read_dsmr

        return _normalize_chunks(path, read_dsmr(path, options, diagnostics))
    return None


def find_houses(path: Path) -> "list[DatasetHouse] | None":
    """Return the houses of a REDD or UK-DALE directory or of a NILMTK file, or None if `path` is neither."""
    if path.is_dir():
        for pattern in ("labels.dat", "*/labels.dat", "*/*/labels.dat"):
            if label_files := sorted(path.glob(pattern)):
                from .dat_directories import find_dat_houses

                return find_dat_houses(path, label_files)
    elif _read_prefix(path).startswith(_HDF5_SIGNATURE):
        from .nilmtk import find_nilmtk_houses

        return find_nilmtk_houses(path)
    return None


def _read_prefix(path: Path) -> bytes:
    """Return the first _PREFIX_BYTES of `path`, or no bytes if it is not a regular file."""
    try:
        if not path.is_file():  # Bytes that are read from a pipe would be unavailable to the next reader.
            return b""
        with path.open("rb") as file:
            return file.read(_PREFIX_BYTES)
    except OSError as error:
        raise WattsiftError(f"{path} can't be read: {error.strerror}.") from error


def _normalize_chunks(path: Path, chunks: ChunkIterator) -> ChunkIterator:
    """Yield `chunks` with exactly the READING_COLUMNS. Rows without a line number are numbered from 1."""
    row_count = 0
    for table, fraction_read in chunks:
        for chunk in table.iter_slices(CHUNK_ROWS):
            defaults = {"line": pl.int_range(pl.len()) + row_count + 1, "apparent": False, "register": False}
            chunk = chunk.with_columns(**{name: value for name, value in defaults.items() if name not in chunk})
            row_count += chunk.height
            typed_columns = [pl.col(name).cast(dtype) for name, dtype in READING_COLUMNS.items()]
            yield add_missing_columns(chunk).select(typed_columns), fraction_read
    if not row_count:
        raise WattsiftError(f"{path} has no readings.")
