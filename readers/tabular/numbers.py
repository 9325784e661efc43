"""Parsing of number columns in any locale's format."""

from collections.abc import Iterable
from itertools import permutations
from typing import Literal

import polars as pl

from ...schemas.errors import WattsiftError

DecimalMark = Literal[".", ","]

NUMBER_PATTERN = "^[-+(\u2212]?[\\d.,\\s'\u2019\uff0c\uff0e]*\\d([eE][+-]?\\d+)?[)-]?$"
"""Matches a number in any supported format. The pattern is valid in both polars and `re`."""

_MAX_SAMPLED_CELLS = 200_000
_AMBIGUOUS_PATTERN_BY_MARK = {mark: rf"^[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$" for mark in ".,"}
"""Each pattern matches a number such as 1.234, in which the mark may separate either decimals or thousands."""


def parse_numbers(column: pl.Series, decimal: DecimalMark | None, may_be_thousands: bool) -> pl.Series:
    """Parse `column` as Float64, with null for a cell that is not a number.

    The decimal mark is inferred if `decimal` is None. `may_be_thousands` states that 1234 is a plausible value of the
    cell 1.234, so that a column of only such cells is ambiguous.
    """
    if column.dtype.is_numeric():
        return column.cast(pl.Float64)
    column = column.cast(pl.String)
    parsed_values = column.cast(pl.Float64, strict=False)
    unparsed_indices = (parsed_values.is_null() & column.is_not_null()).arg_true()
    has_unparsed_cells = not unparsed_indices.is_empty()
    if has_unparsed_cells:
        column = column.clone().scatter(unparsed_indices, _normalize_number_text(column[unparsed_indices]))
    if not decimal and (has_unparsed_cells or may_be_thousands):
        decimal = _select_decimal_mark(column, may_be_thousands)
    if decimal == ",":
        return _parse_with_mark(column, ",")
    if has_unparsed_cells:
        return parsed_values.scatter(unparsed_indices, _parse_with_mark(column[unparsed_indices], "."))
    return parsed_values


def infer_decimal_mark(blocks: Iterable[pl.Series], may_be_thousands: bool) -> DecimalMark:
    """Read the `blocks` of a text column until its cells determine the decimal mark."""
    sampled_cells = pl.Series(dtype=pl.String)
    for block in blocks:
        block_cells = _normalize_number_text(block.unique(maintain_order=True))
        sampled_cells = pl.concat([block_cells, sampled_cells]).unique(maintain_order=True)
        if mark := _find_unambiguous_mark(sampled_cells):
            return mark
        if len(sampled_cells) > _MAX_SAMPLED_CELLS:
            break
    return _select_decimal_mark(sampled_cells, may_be_thousands)


def _parse_with_mark(column: pl.Series, decimal: DecimalMark) -> pl.Series:
    thousands_separator = "," if decimal == "." else r"\."
    grouped_pattern = rf"^[+-]?\d{{1,3}}({thousands_separator}\d{{3}})+([{decimal}]\d*)?$"
    is_grouped = column.str.contains(grouped_pattern).fill_null(False)
    column = column.str.replace_all(thousands_separator, "").zip_with(is_grouped, column)
    return column.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False)


def _normalize_number_text(column: pl.Series) -> pl.Series:
    """Remove spaces and apostrophes from `column`, and rewrite each notation of a negative as a leading minus.

    The notations are U+2212, parentheses and a trailing minus.
    """
    column = column.str.normalize("NFKC").str.replace_all("[\\s'\u2019]", "")
    return column.str.replace(r"^(?:\u2212(.+)|\((.+)\)|([\d.,]+)-)$", "-${1}${2}${3}")


def _group_by_last_mark(column: pl.Series) -> dict[DecimalMark, pl.Series]:
    return {mark: column.filter(column.str.contains(rf"^[+-]?[\d.,]*[{mark}]\d+([eE].*)?$")) for mark in (".", ",")}


def _find_unambiguous_mark(column: pl.Series) -> DecimalMark | None:
    """Return the decimal mark of the majority of the unambiguous cells, or None if `column` has no such cell."""
    cells_by_mark = _group_by_last_mark(column)
    vote_counts = {
        mark: len(cells) - int(cells.str.contains(_AMBIGUOUS_PATTERN_BY_MARK[mark]).sum())
        for mark, cells in cells_by_mark.items()
    }
    # A number has at most one decimal mark, so a repeated mark is evidence for the other mark.
    for mark, other_mark in permutations(cells_by_mark):
        repeated_count = int(cells_by_mark[mark].str.contains(rf"^[+-]?\d{{1,3}}([{mark}]\d{{3}}){{2,}}$").sum())
        vote_counts[mark] -= repeated_count
        vote_counts[other_mark] += repeated_count
    if any(vote_counts.values()):
        return "." if vote_counts["."] >= vote_counts[","] else ","
    return None


def _select_decimal_mark(column: pl.Series, may_be_thousands: bool) -> DecimalMark:
    if mark := _find_unambiguous_mark(column):
        return mark
    cells_by_mark = _group_by_last_mark(column)
    # 150.123 in a column without integers is a decimal number. 2.741 next to 850, or alone, may be 2741.
    is_decimal_point = column.str.contains(r"\d{3}\.").any() and not column.str.contains(r"^[+-]?[1-9]\d{1,2}$").any()
    for mark, cells in cells_by_mark.items():
        if len(cells) and may_be_thousands and (mark == "," or not is_decimal_point):
            raise WattsiftError(
                f"{column.name} has values such as {cells[0]}, where {mark!r} may mark decimals or thousands. "
                "Name the decimal mark with --decimal."
            )
    return "," if len(cells_by_mark[","]) else "."
