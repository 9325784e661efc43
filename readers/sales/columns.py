"""Column parsing and diagnostics that the readers of sales, weather and GDP share."""

from typing import TYPE_CHECKING

import polars as pl

from ...schemas.regions import DEFAULT_REGION
from ...schemas.sales import SALES_FIELD_RANGES
from ..tabular.numbers import parse_numbers

if TYPE_CHECKING:
    from . import TableOptions

COLUMN_ALIASES = {"mean_temp_c": ("mean_temp_c", "meantempc", "temp_c", "temperature_c", "mean_temp", "temperature")}
"""The accepted normalized headers by field name, for the fields that have aliases."""

_MAX_LISTED_LINES = 10


def resolve_default_region(options: "TableOptions", diagnostics: list[str]) -> str:
    """Return `options.region`, or else DEFAULT_REGION with a message in `diagnostics`."""
    if options.region:
        return options.region
    diagnostics.append(f"There is no region column, so the region is named {DEFAULT_REGION!r}; --region changes that.")
    return DEFAULT_REGION


def report_skipped_rows(line_numbers: pl.Series, missing_field: str, diagnostics: list[str]) -> None:
    """Append a diagnostic about the rows at `line_numbers`, if any, which have no readable `missing_field`."""
    line_numbers = line_numbers.unique().sort()
    if len(line_numbers):
        listed_lines = ", ".join(map(str, line_numbers.head(_MAX_LISTED_LINES)))
        diagnostics.append(
            f"{len(line_numbers):,} row(s) without a readable {missing_field} were left out, first line {listed_lines}."
        )


def parse_bounded_numbers(
    column: pl.Series, line_numbers: pl.Series, field_name: str, options: "TableOptions", diagnostics: list[str]
) -> pl.Series:
    """Return `column` as floats, with null for a cell that isn't a number in the valid range of `field_name`."""
    parsed_values = parse_numbers(column, options.decimal, may_be_thousands=field_name == "sales_mwh")
    is_out_of_range = ~parsed_values.is_between(*SALES_FIELD_RANGES[field_name]).fill_null(True)
    parsed_values = parsed_values.set(is_out_of_range, None)
    invalid_row_indices = (parsed_values.is_null() & column.is_not_null()).arg_true()
    if len(invalid_row_indices):
        first_row_index = invalid_row_indices[0]
        diagnostics.append(
            f"{len(invalid_row_indices):,} cell(s) of {column.name} are not valid numbers, and count as missing. "
            f"The first, line {line_numbers[first_row_index]}, has {column[first_row_index]!r}."
        )
    return parsed_values
