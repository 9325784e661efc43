"""Write CSV files that are safe to open in a spreadsheet application."""

import re
from pathlib import Path
from typing import BinaryIO

import polars as pl

_FORMULA_PREFIXES = "=+-@\t\r"
"""A spreadsheet application may evaluate a cell that starts with one of these characters as a formula."""

_FORMULA_PREFIX_PATTERN = f"^[{re.escape(_FORMULA_PREFIXES)}]"
_ESCAPED_FORMULA_PREFIXES = tuple(f"'{prefix}" for prefix in _FORMULA_PREFIXES)


def write_csv(table: pl.DataFrame, path: Path | BinaryIO, include_header: bool = True) -> None:
    """Write `table` to `path`, with an apostrophe before each text cell that could be evaluated as a formula."""
    escaped_table = table.with_columns(pl.col(pl.String).str.replace(_FORMULA_PREFIX_PATTERN, "'$0"))
    escaped_table.write_csv(path, include_header=include_header, float_scientific=False)


def unescape_cell(cell: str) -> str:
    """Return `cell` without the apostrophe that `write_csv` adds before a formula prefix."""
    return cell[1:] if cell.startswith(_ESCAPED_FORMULA_PREFIXES) else cell
