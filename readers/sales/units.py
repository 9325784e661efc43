"""Determine the energy unit of each sales cell of a sheet."""

from typing import NamedTuple

import polars as pl

from ...schemas.errors import WattsiftError
from ..tabular.numbers import NUMBER_PATTERN
from ..tabular.table import LINE_COLUMN
from .label_tokens import MWH_PER_UNIT, find_detached_multiplier, find_unit_scales, format_unit
from .sheet import SalesSheet, map_distinct_cells

CELL_COLUMN = "#cell"
"""The column of the unpivoted table that holds each sales cell's text."""
VALUE_INDEX_COLUMN = "#value_index"
"""The column of the unpivoted table that holds the index of each cell's column in `value_columns`."""

_FOOTNOTE_SEARCH_ROWS = 10


class UnitScales(NamedTuple):
    scale_mwh: pl.Series | float
    """The size of the unit in MWh: a float for the entire sheet, or else one value per cell."""
    error: str | None = None
    """The error message for a sheet without a unit, deferred so that a change of unit is reported first."""


def resolve_unit_scales(
    sheet: SalesSheet,
    cells: pl.DataFrame,
    keys: dict[str, pl.Series],
    value_columns: list[int],
    stub_columns: list[int],
) -> UnitScales:
    """Return the unit scale of each of the unpivoted `cells`, taken from the row, the column or `sheet`, in that order.

    `keys` has the row labels of each cell. `stub_columns` has the indices of the label and time columns.
    """
    header_texts = [sheet.get_header_text(index) for index in value_columns]
    header_scales = pl.Series([_find_single_scale(text) for text in header_texts], dtype=pl.Float64)
    candidate_scales = {
        f"the column {name!r}": map_distinct_cells(key, _find_single_scale, pl.Float64) for name, key in keys.items()
    }
    candidate_scales["the header"] = header_scales.gather(cells[VALUE_INDEX_COLUMN])
    scales_by_location = {location: scales for location, scales in candidate_scales.items() if scales.count()}
    option_scale = MWH_PER_UNIT.get(sheet.options.sales_unit or "")
    if option_scale:
        default_location = "--sales-unit"
        default_scale = option_scale
    else:
        default_location, default_scale = _find_sheet_wide_scale(sheet, stub_columns)

    title = sheet.get_metadata_texts()["the title"]
    multiplier = next(filter(None, map(find_detached_multiplier, [title, *header_texts])), None)
    if multiplier:
        if not option_scale:
            raise WattsiftError(
                f"{sheet.description} has {multiplier!r} apart from a unit. Name its unit with --sales-unit."
            )
        scales_by_location = {}

    if not scales_by_location:
        sheet.layout_descriptions.append(f"sales in {format_unit(default_scale or 1)}, by {default_location}")
        if default_scale:
            return UnitScales(default_scale)
        error = (
            f"{sheet.description} states no single unit for its sales. Name it with --sales-unit, such as kWh or MWh."
        )
        return UnitScales(1.0, error)

    scales = pl.select(pl.coalesce(*scales_by_location.values(), pl.lit(default_scale, pl.Float64))).to_series()
    unitless_lines = cells[LINE_COLUMN].filter(scales.is_null() & cells[CELL_COLUMN].str.contains(NUMBER_PATTERN))
    if len(unitless_lines):
        raise WattsiftError(
            f"{sheet.description} line {unitless_lines[0]} has no known unit. Name it with --sales-unit."
        )
    unit_names = " and ".join(map(format_unit, scales.drop_nulls().unique(maintain_order=True)))
    locations = list(scales_by_location)
    if option_scale and option_scale not in scales:
        raise WattsiftError(f"{sheet.description} is in {unit_names}, by {locations[0]}. Leave out --sales-unit.")
    sheet.layout_descriptions.append(f"sales in {unit_names}, by {' and '.join(locations)}")
    return UnitScales(scales)


def _find_single_scale(label: str) -> float | None:
    """Return the size in MWh of the unit in `label`, or None unless `label` has exactly one unit."""
    scales = find_unit_scales(label)
    return scales.pop() if len(scales) == 1 else None


def _find_sheet_wide_scale(sheet: SalesSheet, stub_columns: list[int]) -> tuple[str, float | None]:
    """Return the location and the size in MWh of a unit that applies to all of `sheet`, or ("", None)."""
    metadata_texts = sheet.get_metadata_texts()
    title = metadata_texts.pop("the title")
    if len(find_unit_scales(title)) > 1:
        return "", None
    has_single_cell = pl.sum_horizontal(pl.exclude(LINE_COLUMN).is_not_null()) == 1
    footnote_rows = sheet.layout.body.tail(_FOOTNOTE_SEARCH_ROWS).filter(has_single_cell).drop(LINE_COLUMN).rows()
    texts_by_location = {
        "the title": title,
        "the header": " ; ".join(map(sheet.get_header_text, stub_columns)),
        "a footnote": " ; ".join(cell for row in footnote_rows for cell in row if cell),
        **metadata_texts,
    }
    for location, text in texts_by_location.items():
        if scale := _find_single_scale(text):
            return location, scale
    return "", None
