"""Read tables of monthly sales, daily temperatures and GDP as the records of their topics."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import polars as pl

from ...schemas.errors import WattsiftError
from ...schemas.months import format_iso_month
from ...schemas.regions import MAX_REGION_LENGTH
from ...schemas.sales import BilledSales, DailyWeather, EconomicIndicator
from ..tabular.dates import DateOrder
from ..tabular.months import parse_months
from ..tabular.names import report_similar_names
from ..tabular.numbers import DecimalMark
from ..tabular.source import TableInput, TableSource, to_table_source
from ..tabular.table import LINE_COLUMN, find_table, read_header_candidates, read_table, translate_read_errors
from ..tabular.timestamps import parse_timestamps
from .columns import COLUMN_ALIASES, parse_bounded_numbers, report_skipped_rows, resolve_default_region
from .headers import is_gdp_header, is_sales_header, is_weather_header
from .workbook import read_sales_table

RecordT = TypeVar("RecordT")

_UTC_OFFSET_PATTERN = r"(?<time>:\d{2}(\.\d+)?) ?(Z|[+-]\d{2}(:?\d{2})?)$"
_YEAR_PATTERN = re.compile(r"(19[5-9]|20\d)\d")
_QUARTER_PATTERN = re.compile(r"(?i)q\s*([1-4])\b|\b([1-4])q")


@dataclass(frozen=True)
class TableOptions:
    """Options for reading a table of sales, weather or GDP. An option that is None is inferred from the table."""

    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    """The decimal mark of numbers."""
    region: str | None = None
    """The region of a table that has no region column."""
    region_column: str | None = None
    """The column that names the regions, or "none" to sum the table to one series."""
    sales_column: str | None = None
    """The label of the sales, in a table that also has other measures."""
    sales_unit: str | None = None
    """The unit of sales whose labels specify no unit: Wh, kWh, MWh, GWh or TWh."""
    sheet: str | None = None
    """The name of the only sheet to read from a workbook."""
    encoding: str | None = None
    """The Python codec name for a text file."""


class ParsedRecords(NamedTuple, Generic[RecordT]):
    records: list[RecordT]
    diagnostics: list[str]


def detect_table_reader(
    path: TableInput, encoding: str | None = None
) -> Callable[[TableInput, TableOptions], ParsedRecords] | None:
    """Return `read_weather`, `read_gdp` or `read_sales`, according to the header of `path`, or else None."""
    source = to_table_source(path)
    try:
        headers = read_header_candidates(source, encoding)
    except WattsiftError:
        # `path` is a directory or has another format, which a reader of meter readings may support.
        return None
    if any(map(is_weather_header, headers)):
        return read_weather
    if any(map(is_gdp_header, headers)):
        return read_gdp
    return read_sales if find_table(source, encoding, is_sales_header, []) else None


def read_sales(path: TableInput, options: TableOptions) -> ParsedRecords[BilledSales]:
    """Read monthly sales from the file or DataFrame `path`. A row with only weather or GDP is kept."""
    diagnostics: list[str] = []
    table = read_sales_table(to_table_source(path), options, diagnostics)
    report_similar_names(table["region"], "regions", diagnostics)
    records = [
        BilledSales(region, format_iso_month(month), *field_values) for region, month, *field_values in table.rows()
    ]
    return ParsedRecords(records, list(dict.fromkeys(diagnostics)))


def read_weather(path: TableInput, options: TableOptions) -> ParsedRecords[DailyWeather]:
    """Read daily mean temperatures from the file or DataFrame `path`, averaging rows of the same region and date."""
    source = to_table_source(path)
    diagnostics: list[str] = []
    table = read_table(source, options.encoding, is_weather_header, "`date` and `mean_temp_c`", diagnostics=diagnostics)
    with translate_read_errors(source):
        regions = _read_region_column(table, options, diagnostics)
        dates = _parse_dates(table["date"], regions, options.date_order)
        column_name = next(name for name in COLUMN_ALIASES["mean_temp_c"] if name in table.columns)
        temperatures_c = parse_bounded_numbers(
            table[column_name], table[LINE_COLUMN], "mean_temp_c", options, diagnostics
        )
    parsed_rows = pl.DataFrame({"region": regions, "date": dates, "mean_temp_c": temperatures_c})
    complete_rows = _drop_incomplete_rows(source, parsed_rows, table[LINE_COLUMN], diagnostics)
    daily_means = complete_rows.group_by("region", "date", maintain_order=True).mean()
    if daily_means.height < complete_rows.height:
        diagnostics.append(f"{source} has several rows for a day, and their mean was taken.")
    return ParsedRecords([DailyWeather(*row) for row in daily_means.rows()], diagnostics)


def read_gdp(path: TableInput, options: TableOptions) -> ParsedRecords[EconomicIndicator]:
    """Read annual, quarterly or monthly GDP from the file or DataFrame `path`."""
    source = to_table_source(path)
    diagnostics: list[str] = []
    table = read_table(source, options.encoding, is_gdp_header, "`period` and `gdp`", diagnostics=diagnostics)
    with translate_read_errors(source):
        cells = table["period"].cast(pl.String)
        months = parse_months(cells, options.date_order)
        periods = [_normalize_period(cell, month) for cell, month in zip(cells, months, strict=True)]
        gdp = parse_bounded_numbers(table["gdp"], table[LINE_COLUMN], "gdp", options, diagnostics)
    regions = _read_region_column(table, options, diagnostics)
    parsed_rows = pl.DataFrame({"region": regions, "period": pl.Series(periods, dtype=pl.String), "gdp": gdp})
    complete_rows = _drop_incomplete_rows(source, parsed_rows, table[LINE_COLUMN], diagnostics)
    return ParsedRecords([EconomicIndicator(*row) for row in complete_rows.rows()], diagnostics)


def _parse_dates(column: pl.Series, regions: pl.Series, date_order: DateOrder | None) -> pl.Series:
    """Return the date of each cell of `column`, which may hold dates or timestamps.

    A timestamp with a time zone or a UTC offset is converted to the local date.
    """
    if column.dtype == pl.Date:
        column = column.cast(pl.Datetime("ms"))
    elif column.dtype == pl.Datetime:
        column = column.dt.replace_time_zone(None)
    elif column.dtype == pl.String and column.str.contains(":").any():
        column = column.str.replace(_UTC_OFFSET_PATTERN, "$time")
    elif column.dtype == pl.String:
        column += " 00:00"
    return parse_timestamps(column, regions, "UTC", date_order)[0].cast(pl.Datetime("ms")).dt.date()


def _normalize_period(cell: str | None, month_number: int | None) -> str | None:
    """Return `cell` in the form 2024, 2024-Q1 or 2024-03, or None. `month_number` is parsed from `cell`, or None."""
    year_match = _YEAR_PATTERN.search(cell or "")
    quarter_match = _QUARTER_PATTERN.search(cell or "")
    if year_match and quarter_match:
        return f"{year_match[0]}-Q{quarter_match[1] or quarter_match[2]}"
    if month_number:
        return format_iso_month(month_number)
    return cell if year_match and year_match[0] == cell else None


def _read_region_column(table: pl.DataFrame, options: TableOptions, diagnostics: list[str]) -> pl.Series:
    """Return the region of each row of `table`. A name that is longer than MAX_REGION_LENGTH becomes null."""
    if "region" not in table.columns:
        return pl.repeat(resolve_default_region(options, diagnostics), table.height, eager=True)
    report_similar_names(table["region"].cast(pl.String).drop_nulls(), "regions", diagnostics)
    names = pl.col("region").cast(pl.String)
    return table.select(pl.when(names.str.len_chars() <= MAX_REGION_LENGTH).then(names)).to_series()


def _drop_incomplete_rows(
    source: TableSource, table: pl.DataFrame, line_numbers: pl.Series, diagnostics: list[str]
) -> pl.DataFrame:
    """Return the rows of `table` that have no null, and report the `line_numbers` of the others."""
    is_complete = table.select(pl.all_horizontal(pl.all().is_not_null())).to_series()
    if not is_complete.any():
        message = f"{source} has no row with a readable {' and '.join(table.columns)}."
        raise WattsiftError(" ".join([message, *diagnostics]))
    report_skipped_rows(line_numbers.filter(~is_complete), " or ".join(table.columns), diagnostics)
    return table.filter(is_complete)
