"""Unpivot a sheet of sales to one row per sales cell, with the month, the labels and the value in MWh."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from ...models.sales.series import COVARIATE_NAMES
from ...schemas.errors import WattsiftError
from ..tabular.months import YEAR_PATTERN, strip_month_and_year, try_parse_month
from ..tabular.table import LINE_COLUMN, format_labels, normalize_header
from .columns import COLUMN_ALIASES, parse_bounded_numbers, report_skipped_rows
from .label_tokens import (
    CODE_PATTERN,
    REGION_PATTERN,
    SALES_PATTERN,
    VALUE_PATTERN,
    find_unit_scales,
    is_customer_class,
    is_other_measure,
    matches_label,
    strip_unit,
)
from .sheet import NoSalesDataError, SalesSheet, ValueGrid, is_numeric_column, map_distinct_cells, matches_majority
from .time_columns import find_time_columns, parse_cell_times
from .units import CELL_COLUMN, VALUE_INDEX_COLUMN, resolve_unit_scales

HEADER_KEY_NAME = "header"
"""The name of the key that the value columns' labels form. Further header rows form `header 2` and so on."""

MAX_SALES_VALUES = 5_000_000

_MIN_MERGED_BLANK_FRACTION = 0.3
_COMPOUND_KEY_SEPARATOR = " : "
_SALES_HEADER_PREDICATES = (
    lambda header_text: normalize_header(header_text) == "sales_mwh",
    find_unit_scales,
    partial(matches_label, SALES_PATTERN),
    partial(matches_label, VALUE_PATTERN),
)
"""Indications that a column's header text denotes sales, with the strongest first."""


class SalesValues(NamedTuple):
    table: pl.DataFrame
    """The columns LINE_COLUMN, `month`, `day`, `sales_mwh` and COVARIATE_NAMES."""
    key_labels: pl.DataFrame
    """For each row of `table`, the labels other than time and unit, under the names of the sheet's columns."""
    has_sheet_wide_unit: bool
    """Whether one unit was applied to all cells, in which case a change of unit is detectable only from the values."""
    unit_error: str | None
    """The error to raise because the sheet states no unit."""


def read_sales_values(sheet: SalesSheet) -> SalesValues:
    """Classify the columns of `sheet`, and return the sales cells. Raise `NoSalesDataError` if there are none."""
    covariates = _extract_covariates(sheet)
    time_columns = find_time_columns(sheet)
    label_columns = _find_label_columns(sheet, time_columns)
    stub_columns = sorted([*label_columns, *time_columns.values()])
    numeric_columns = [index for index in sheet.columns if index not in stub_columns]
    value_columns, has_requested_column = _select_sales_columns(sheet, numeric_columns)
    row_count = sheet.layout.body.height
    if len(value_columns) * row_count > MAX_SALES_VALUES:
        raise WattsiftError(f"{sheet.description} has over {MAX_SALES_VALUES:,} values. Split it.")
    _fill_merged_labels(sheet, stub_columns)

    cell_indices = pl.int_range(row_count * len(value_columns), eager=True)
    grid = ValueGrid(value_columns, cell_indices // len(value_columns), cell_indices % len(value_columns))
    months, days = parse_cell_times(sheet, time_columns, grid)
    header_keys = _build_header_keys(sheet, grid)
    row_keys = {sheet.columns[index].name: sheet.columns[index].gather(grid.row_indices) for index in label_columns}
    line_numbers = sheet.layout.body[LINE_COLUMN].gather(grid.row_indices)
    is_selected = _select_sales_rows(sheet, grid, row_keys, has_requested_column) & months.is_not_null()
    if not is_selected.any():
        raise NoSalesDataError(f"{sheet.description} has no row with a readable month.")
    has_month_in_line = line_numbers.is_in(line_numbers.filter(months.is_not_null()).implode())
    report_skipped_rows(line_numbers.filter(~has_month_in_line), "month", sheet.diagnostics)

    sales_name = sheet.layout.get_column_name(value_columns[0]) if len(value_columns) == 1 else "sales"
    column_major_cells = pl.concat([sheet.columns[index].alias(sales_name) for index in value_columns])
    cells = pl.DataFrame(
        {
            LINE_COLUMN: line_numbers,
            "month": months,
            "day": days,
            CELL_COLUMN: column_major_cells.gather(grid.column_indices * row_count + grid.row_indices),
            VALUE_INDEX_COLUMN: grid.column_indices,
            **{name: covariate_values.gather(grid.row_indices) for name, covariate_values in covariates.items()},
        }
    ).filter(is_selected)
    row_keys = {name: key.filter(is_selected) for name, key in row_keys.items()}
    header_keys = {name: key.filter(is_selected) for name, key in header_keys.items()}

    unit_scales = resolve_unit_scales(sheet, cells, row_keys, value_columns, stub_columns)
    sales = parse_bounded_numbers(
        cells[CELL_COLUMN].alias(sales_name), cells[LINE_COLUMN], "sales_mwh", sheet.options, sheet.diagnostics
    )
    sales_mwh = (sales * unit_scales.scale_mwh).alias("sales_mwh")
    has_standard_layout = sales_name == "sales_mwh" and "month" in time_columns and not sheet.name
    if not has_standard_layout:
        sheet.diagnostics.insert(0, f"Read {sheet.description} with {'; '.join(sheet.layout_descriptions)}.")
    return SalesValues(
        table=cells.select(LINE_COLUMN, "month", "day", sales_mwh, *COVARIATE_NAMES),
        key_labels=_normalize_keys(row_keys | header_keys),
        has_sheet_wide_unit=not isinstance(unit_scales.scale_mwh, pl.Series),
        unit_error=unit_scales.error,
    )


def _extract_covariates(sheet: SalesSheet) -> dict[str, pl.Series]:
    """Remove the covariate columns from `sheet.columns`, and return their values. An absent covariate is all null."""
    body = sheet.layout.body
    covariates = {}
    for name in COVARIATE_NAMES:
        aliases = COLUMN_ALIASES.get(name, (name,))
        indices = [index for index, column in sheet.columns.items() if normalize_header(column.name) in aliases]
        columns = [sheet.columns.pop(index) for index in indices]
        column = columns[0] if columns else pl.repeat(None, body.height, dtype=pl.String, eager=True)
        covariates[name] = parse_bounded_numbers(column, body[LINE_COLUMN], name, sheet.options, sheet.diagnostics)
    return covariates


def _find_label_columns(sheet: SalesSheet, time_columns: dict[str, int]) -> list[int]:
    """Return the indices of the columns that label rows. Empty and redundant month columns are removed from `sheet`."""
    first_calendar_index = next(filter(sheet.is_calendar_column, sheet.columns), 0)
    label_columns: list[int] = []
    for column_index, column in list(sheet.columns.items()):
        if column_index in time_columns.values() or sheet.is_calendar_column(column_index):
            continue
        has_unit = bool(find_unit_scales(column.name))
        has_values = is_numeric_column(column) or (has_unit and not column.str.contains(r"\w{4}").any())
        if not column.count() or (not has_values and matches_majority(column, try_parse_month)):
            del sheet.columns[column_index]
            continue
        normalized_name = normalize_header(column.name)
        is_region_column = normalized_name == normalize_header(sheet.options.region_column or "")
        if sheet.calendar_rows:
            is_code_column = column_index < first_calendar_index
        else:
            has_code_name = matches_label(CODE_PATTERN, column.name) or REGION_PATTERN.fullmatch(normalized_name)
            is_code_column = has_code_name and not has_unit
        if is_region_column or is_code_column or not has_values:
            if any(sheet.columns[other_index].name == column.name for other_index in label_columns):
                sheet.columns[column_index] = column.alias(f"column {column_index + 1}")
            label_columns.append(column_index)
    return label_columns


def _matches_sales_column_option(sheet: SalesSheet, label: str | None) -> bool:
    """Return whether `label`, with or without a unit, equals `sheet.options.sales_column` after normalization."""
    requested_name = normalize_header(sheet.options.sales_column or "")
    if not label or not requested_name:
        return False
    return requested_name in (normalize_header(label), normalize_header(strip_unit(label)))


def _select_sales_columns(sheet: SalesSheet, numeric_columns: list[int]) -> tuple[list[int], bool]:
    """Return those of `numeric_columns` that hold sales, and whether the option `sales_column` selected them."""
    header_texts = {index: sheet.get_header_text(index) for index in numeric_columns}
    candidate_columns = [
        index for index in numeric_columns if not sheet.calendar_rows or sheet.is_calendar_column(index)
    ]
    requested_columns = [
        index
        for index in candidate_columns
        if any(
            _matches_sales_column_option(sheet, label)
            for label in (header_texts[index], *sheet.get_header_labels(index))
        )
    ]
    selected_columns = requested_columns or [
        index for index in candidate_columns if not any(map(is_other_measure, sheet.get_header_labels(index)))
    ]
    # Each predicate narrows the selection, unless the result would be empty or would exclude a customer class.
    for predicate in _SALES_HEADER_PREDICATES:
        matching_columns = [index for index in selected_columns if predicate(header_texts[index])]
        if matching_columns and not any(
            is_customer_class(header_texts[index]) for index in set(selected_columns) - set(matching_columns)
        ):
            selected_columns = matching_columns
    if not selected_columns:
        raise NoSalesDataError(f"{sheet.description} has no column of sales. Name it with --sales-column.")
    unused_columns = sorted(set(numeric_columns) - set(selected_columns))
    if unused_columns:
        names = [header_texts[index] or sheet.layout.get_column_name(index) for index in unused_columns]
        sheet.diagnostics.append(f"Columns not read as sales: {format_labels(names)}.")
    return selected_columns, bool(requested_columns)


def _fill_merged_labels(sheet: SalesSheet, stub_columns: list[int]) -> None:
    """Forward-fill those of the label and time columns `stub_columns` that have vertically merged cells.

    A merged column is often blank, is blank where the next column is not, and never repeats a label in adjacent rows.
    A label does not extend beyond the merged cell of a preceding column.
    """
    group_ids = pl.repeat(0, sheet.layout.body.height, eager=True)
    for index, next_index in pairwise(stub_columns):
        column = sheet.columns[index]
        is_blank = column.is_null()
        is_merged = (
            (is_blank & sheet.columns[next_index].is_not_null()).any()
            and is_blank.sum() > _MIN_MERGED_BLANK_FRACTION * len(column)
            and not (column == column.shift()).any()
        )
        if is_merged:
            grouped_labels = pl.DataFrame({"label": column, "group_id": group_ids})
            filled_labels = grouped_labels.select(pl.col("label").forward_fill().over("group_id")).to_series()
            sheet.columns[index] = filled_labels.alias(column.name)
            group_ids += (~is_blank).cum_sum()


def _build_header_keys(sheet: SalesSheet, grid: ValueGrid) -> dict[str, pl.Series]:
    """Return a key for each header row of `sheet` whose labels, except time and unit, differ within `grid`."""
    keys: dict[str, pl.Series] = {}
    for row in sheet.layout.header_rows:
        labels = [strip_unit(row[index] or "") for index in grid.value_columns]
        if row in sheet.calendar_rows.values() or all(YEAR_PATTERN.search(label) for label in labels):
            labels = list(map(strip_month_and_year, labels))
        if len(set(labels)) > 1:
            name = f"{HEADER_KEY_NAME} {len(keys) + 1}" if keys else HEADER_KEY_NAME
            keys[name] = grid.broadcast_column_labels(labels)
    return keys


def _select_sales_rows(
    sheet: SalesSheet, grid: ValueGrid, row_keys: dict[str, pl.Series], has_requested_column: bool
) -> pl.Series:
    """Return a mask over the cells of `grid` that excludes rows whose label in `row_keys` names another measure.

    Raise `NoSalesDataError` if the option `sales_column` matches neither a row label nor, by `has_requested_column`,
    a column.
    """
    is_selected = pl.repeat(True, len(grid.row_indices), eager=True)
    has_requested_rows = False
    for name, key in row_keys.items():
        labels = key.drop_nulls().unique(maintain_order=True).to_list()
        unrequested_labels = [label for label in labels if not _matches_sales_column_option(sheet, label)]
        excluded_labels = []
        if 0 < len(unrequested_labels) < len(labels):
            excluded_labels = unrequested_labels
            has_requested_rows = True
        elif not matches_label(REGION_PATTERN, name) and any(
            find_unit_scales(label) or matches_label(SALES_PATTERN, label) for label in labels
        ):
            excluded_labels = list(filter(is_other_measure, labels))
        if excluded_labels:
            is_selected &= ~key.is_in(excluded_labels).fill_null(False)
            sheet.diagnostics.append(f"Rows not read as sales: {format_labels(excluded_labels)}.")
    sales_column = sheet.options.sales_column
    if sales_column and not (has_requested_column or has_requested_rows):
        raise NoSalesDataError(f"{sheet.description} has no values under --sales-column {sales_column!r}.")
    return is_selected


def _normalize_keys(keys: dict[str, pl.Series]) -> pl.DataFrame:
    """Return `keys` without units. A key with labels such as "Texas : residential" is split into two."""
    normalized_keys = {}
    for name, key in keys.items():
        labels = map_distinct_cells(key, strip_unit, pl.String)
        if matches_majority(labels, lambda label: _COMPOUND_KEY_SEPARATOR in label):
            first_key, second_key = labels.str.splitn(_COMPOUND_KEY_SEPARATOR, 2).struct.unnest()
            normalized_keys[name] = first_key
            normalized_keys[f"{name}, part 2"] = second_key
        else:
            normalized_keys[name] = labels
    return pl.DataFrame(normalized_keys)
