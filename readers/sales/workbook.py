"""Read and combine the sales of every sheet of a workbook. Any other table is treated as a single sheet."""

from typing import TYPE_CHECKING

import polars as pl

from ...schemas.errors import WattsiftError
from ..tabular.sheets import MAX_HEADER_SEARCH_LINES
from ..tabular.source import TableSource
from ..tabular.table import format_labels, read_cells, translate_read_errors
from .layout import find_sheet_layout
from .regions import aggregate_by_region
from .sheet import NoSalesDataError, SalesSheet, describe_sheet
from .values import read_sales_values

if TYPE_CHECKING:
    from . import TableOptions

_DUPLICATE_SHEET_TOLERANCE = 0.005
"""The maximum relative difference between the sales of one region and month in two sheets."""


def read_sales_table(source: TableSource, options: "TableOptions", diagnostics: list[str]) -> pl.DataFrame:
    """Return the columns `region`, `month`, `sales_mwh` and COVARIATE_NAMES, from the sheets that `options` selects."""
    sheets = dict(read_cells(source, options.encoding, diagnostics))
    if options.sheet is not None:
        if options.sheet not in sheets:
            raise WattsiftError(f"{source} has no sheet {options.sheet!r}. --sheet may be {format_labels(sheets)}.")
        sheets = {options.sheet: sheets[options.sheet]}

    tables_by_sheet: dict[str, pl.DataFrame] = {}
    errors_by_sheet: dict[str, NoSalesDataError] = {}
    for sheet_name, cells in sheets.items():
        try:
            table, sheet_diagnostics = _read_sheet(source, sheet_name, cells, options)
        except NoSalesDataError as error:
            errors_by_sheet[sheet_name] = error
            continue
        except WattsiftError as error:
            hints = ["--sheet reads one sheet alone."] if len(sheets) > 1 else diagnostics
            raise WattsiftError(" ".join([str(error), *hints])) from None
        duplicated_sheet = _find_duplicated_sheet(source, sheet_name, table, tables_by_sheet)
        if duplicated_sheet:
            diagnostics.append(
                f"The sheet {sheet_name!r} repeats the sales of {duplicated_sheet!r}, and was left out; "
                "--sheet selects one."
            )
        else:
            tables_by_sheet[sheet_name] = table
            diagnostics += sheet_diagnostics

    if not tables_by_sheet:
        reason = next(iter(errors_by_sheet.values()), f"{source} has no sheets.")
        raise WattsiftError(" ".join([str(reason), *diagnostics]))
    if errors_by_sheet:
        diagnostics.append(f"Sheets without monthly sales were left out: {format_labels(errors_by_sheet)}.")
    return pl.concat(tables_by_sheet.values())


def _read_sheet(
    source: TableSource, sheet_name: str, cells: pl.DataFrame, options: "TableOptions"
) -> tuple[pl.DataFrame, list[str]]:
    """Return the sales by region and month in one sheet's `cells`, and the diagnostics about that sheet."""
    # Besides the line numbers, a sheet needs at least a time column and a value column.
    layout = find_sheet_layout(cells) if cells.width >= 3 else None
    if layout is None:
        raise NoSalesDataError(
            f"{describe_sheet(source, sheet_name)} has no header with months and sales below it in its first "
            f"{MAX_HEADER_SEARCH_LINES} lines, such as `month` and `sales_mwh`."
        )
    with translate_read_errors(source):
        sheet = SalesSheet(source, sheet_name, layout, options)
        table = aggregate_by_region(sheet, read_sales_values(sheet))
    return table, sheet.diagnostics


def _find_duplicated_sheet(
    source: TableSource, sheet_name: str, table: pl.DataFrame, earlier_tables: dict[str, pl.DataFrame]
) -> str | None:
    """Return the name of the sheet in `earlier_tables` that already has most of the sales in `table`, or None.

    Workbooks often have several breakdowns of the same sales. Raise `WattsiftError` if two sheets conflict.
    """
    for earlier_name, earlier_table in earlier_tables.items():
        overlap = earlier_table.join(table, ["region", "month"]).drop_nulls(["sales_mwh", "sales_mwh_right"])
        differences_mwh = (overlap["sales_mwh"] - overlap["sales_mwh_right"]).abs()
        if (differences_mwh > _DUPLICATE_SHEET_TOLERANCE * overlap["sales_mwh"].abs()).any():
            raise WattsiftError(
                f"{source} has different sales in the sheets {earlier_name!r} and {sheet_name!r}. Choose with --sheet."
            )
        if overlap.height > table["sales_mwh"].count() / 2:
            return earlier_name
    return None
