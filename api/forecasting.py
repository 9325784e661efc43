"""Forecast the monthly sales in a DataFrame or a file."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

import numpy as np
import polars as pl

from ..models.sales.forecast import ForecastMethod
from ..models.sales.monthly_join import DegreeDayBases, aggregate_weather_by_month, join_sales_with_covariates
from ..models.sales.regions import ForecastOptions, ForecastResult, forecast_regions
from ..models.sales.series import SalesSeries, get_default_origin
from ..readers.sales import ParsedRecords, TableOptions, read_gdp, read_sales, read_weather
from ..readers.tabular.dates import DateOrder
from ..readers.tabular.months import parse_months
from ..readers.tabular.numbers import DecimalMark
from ..readers.tabular.source import TableInput, TableSource, to_table_source
from ..schemas.errors import WattsiftError
from ..schemas.months import format_iso_month, parse_iso_month
from ..schemas.regions import COOLING_BASE_C, DEFAULT_REGION, HEATING_BASE_C
from ..schemas.sales import BilledSales, DailyWeather, EconomicIndicator
from .choices import resolve_choice

CovariateRecord = TypeVar("CovariateRecord", DailyWeather, EconomicIndicator)
SalesUnit = Literal["Wh", "kWh", "MWh", "GWh", "TWh"]

_ALL_REGIONS = "\0"
"""The region of a covariate table without a region column. It can't be `all`, which may be a region of the sales."""
_MAX_LISTED_REGIONS = 5


@dataclass(frozen=True, eq=False)
class SalesForecastResult:
    """The result of `forecast_sales`."""

    months: pl.DataFrame
    """One row for each region and forecast month, with the columns of the command's details file."""
    rejected: pl.DataFrame
    """The columns `region` and `reason`, with one row for each region that has no forecast."""
    diagnostics: list[str]
    """The messages that `wattsift forecast` prints, except for the paths of its output files."""


class RegionalSales(NamedTuple):
    regions: list[SalesSeries]
    rejected_regions: dict[str, str]
    """The reason for each region that could not be read."""
    diagnostics: list[str]


def forecast_sales(
    sales: TableInput,
    *,
    origin: str | None = None,
    horizon: int = 24,
    known_inputs: bool = False,
    method: ForecastMethod = "default",
    country: str | None = None,
    growth_pct: float = 2.0,
    total: str | None = None,
    daily_weather: TableInput | None = None,
    gdp: TableInput | None = None,
    cooling_base_c: float = COOLING_BASE_C,
    heating_base_c: float = HEATING_BASE_C,
    region: str | None = None,
    region_column: str | None = None,
    sales_column: str | None = None,
    sales_unit: SalesUnit | None = None,
    sheet: str | None = None,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    encoding: str | None = None,
) -> SalesForecastResult:
    """Forecast each region's monthly sales, as `wattsift forecast` does. The keywords are that command's flags.

    Args:
        sales: A pandas or polars DataFrame, or a path, with months and sales in any layout that the command reads.
        origin: The first forecast month, such as "2026-01". The default is the month after the last sales.
        horizon: The number of months to forecast, up to 60.
        known_inputs: Forecast ex post, with the weather and GDP of the forecast months.
        method: "default", or "paper" for the LSTM-XGBoost ensemble, which needs the `train` extra.
        country: The ISO code of the country whose holidays are used. The default is the prefix of a region's name.
        growth_pct: The annual growth that the high and low scenarios add and subtract.
        total: The region that the others sum to, or a new name for their sum.
        daily_weather: A DataFrame or a path with the columns `date` and `mean_temp_c`, and optionally `region`.
        gdp: A DataFrame or a path with the columns `period` and `gdp`, and optionally `region`.
        cooling_base_c: The base temperature of the cooling degree days that are computed from `daily_weather`.
        heating_base_c: The base temperature of the heating degree days that are computed from `daily_weather`.
        region: The name of the region, if `sales` has no region column.
        region_column: The column of `sales` that names the regions, or "none" to sum it to one series.
        sales_column: The label of the sales, if `sales` also has other measures.
        sales_unit: The unit of the sales, if `sales` states none.
        sheet: The only sheet to read, if `sales` is a workbook.
        date_order: The order of day and month in ambiguous dates.
        decimal: The decimal mark of numbers that are written as text.
        encoding: The encoding of text files.

    Raises:
        WattsiftError: An argument is invalid, a table can't be read, or no region can be forecast.
    """
    options = ForecastOptions(
        horizon=horizon,
        known_inputs=known_inputs,
        method=resolve_choice("method", method, ForecastMethod),
        country=country,
        growth_pct=growth_pct,
        total=total,
    )
    table_options = TableOptions(
        date_order=resolve_choice("date_order", date_order, DateOrder),
        decimal=resolve_choice("decimal", decimal, DecimalMark),
        region=region,
        region_column=region_column,
        sales_column=sales_column,
        sales_unit=resolve_choice("sales_unit", sales_unit, SalesUnit),
        sheet=sheet,
        encoding=encoding,
    )
    source = to_table_source(sales)
    bases = DegreeDayBases(cooling_base_c, heating_base_c)
    regional_sales = read_regional_sales(source, table_options, daily_weather, gdp, bases)
    result = forecast_regional_sales(source, regional_sales, origin, options)
    return SalesForecastResult(
        months=build_forecast_table(result),
        rejected=pl.DataFrame(
            list(result.rejected_regions.items()), {"region": pl.String, "reason": pl.String}, orient="row"
        ),
        diagnostics=[*collect_diagnostics(result), *result.format_rejections(), format_summary(result, options)],
    )


def read_regional_sales(
    sales: TableInput,
    table_options: TableOptions,
    daily_weather: TableInput | None,
    gdp: TableInput | None,
    bases: DegreeDayBases,
) -> RegionalSales:
    """Read `sales`, and join each region's months with `daily_weather` and `gdp`.

    A weather or GDP table without a region column applies to every region.
    """
    records, diagnostics = read_sales(sales, table_options)
    sales_by_region: dict[str, dict[int, BilledSales]] = defaultdict(dict)
    rejected_regions: dict[str, str] = {}
    for record in records:
        first_record = sales_by_region[record.region].setdefault(parse_iso_month(record.month), record)
        if first_record != record:
            reason = f"It has two different rows for {record.month}. Keep one, or name each region."
            rejected_regions.setdefault(record.region, reason)

    weather_records = _read_covariates(daily_weather, read_weather, table_options, sales_by_region, diagnostics)
    gdp_records = _read_covariates(gdp, read_gdp, table_options, sales_by_region, diagnostics)
    shared_weather = aggregate_weather_by_month(weather_records[_ALL_REGIONS], bases)
    regions = []
    for region, sales_by_month in sales_by_region.items():
        if region in rejected_regions:
            continue
        # A region's own records come last, so that they replace shared ones.
        weather = shared_weather
        if region in weather_records:
            weather = aggregate_weather_by_month(weather_records[_ALL_REGIONS] + weather_records[region], bases)
        gdp_by_period = {record.period: record.gdp for record in gdp_records[_ALL_REGIONS] + gdp_records[region]}
        regions.append(join_sales_with_covariates(region, sales_by_month, weather, gdp_by_period))
    return RegionalSales(regions, rejected_regions, diagnostics)


def _read_covariates(
    table: TableInput | None,
    read_records: Callable[[TableInput, TableOptions], ParsedRecords[CovariateRecord]],
    sales_options: TableOptions,
    sales_regions: Collection[str],
    diagnostics: list[str],
) -> defaultdict[str, list[CovariateRecord]]:
    """Return the records of `table` by region. Those that apply to every region are under _ALL_REGIONS."""
    records_by_region: defaultdict[str, list[CovariateRecord]] = defaultdict(list)
    if table is None:
        return records_by_region
    source = to_table_source(table)
    options = TableOptions(
        date_order=sales_options.date_order,
        decimal=sales_options.decimal,
        region=_ALL_REGIONS,
        encoding=sales_options.encoding,
    )
    parsed_table = read_records(source, options)
    diagnostics += parsed_table.diagnostics
    for record in parsed_table.records:
        records_by_region[record.region].append(record)
    if DEFAULT_REGION not in sales_regions:
        records_by_region[_ALL_REGIONS] += records_by_region.pop(DEFAULT_REGION, [])
    unused_regions = sorted(records_by_region.keys() - {*sales_regions, _ALL_REGIONS})
    if unused_regions:
        listed_regions = ", ".join(unused_regions[:_MAX_LISTED_REGIONS])
        diagnostics.append(f"{source} has regions that have no sales, and so are not used: {listed_regions}.")
    return records_by_region


def parse_origin(text: str) -> int:
    """Return the month index of `text`, in any format that `parse_months` accepts."""
    month = parse_months(pl.Series("The origin", [text]), "dmy")[0]
    if month is None:
        raise WattsiftError(f"The origin {text!r} should look like 2026-01.")
    return month


def forecast_regional_sales(
    source: TableSource,
    regional_sales: RegionalSales,
    origin: str | None,
    options: ForecastOptions,
    on_region: Callable[[int], None] = lambda _region_count: None,
) -> ForecastResult:
    """Forecast the `regional_sales` that were read from `source`. Raise `WattsiftError` if no region can be forecast.

    `on_region` is called after each region, with the total number of regions.
    """
    regions, rejected_regions, read_diagnostics = regional_sales
    origin_month = parse_origin(origin) if origin else get_default_origin(regions)
    result = forecast_regions(regions, origin_month, options, lambda: on_region(len(regions)), rejected_regions)
    if not result.regions:
        reasons = [f"{region}: {reason}" for region, reason in result.rejected_regions.items()][:_MAX_LISTED_REGIONS]
        raise WattsiftError("\n".join([f"{source} has no region that can be forecast.", *reasons, *read_diagnostics]))
    return result._replace(diagnostics=[*read_diagnostics, *result.diagnostics])


def build_forecast_table(result: ForecastResult) -> pl.DataFrame:
    """Return one row for each region and forecast month of `result`, with every output column."""
    forecasts = list(result.regions.values())
    forecast_input = forecasts[0].forecast_input
    months = [format_iso_month(forecast_input.origin + month_offset) for month_offset in range(forecast_input.horizon)]
    key_columns = {"region": [region for region in result.regions for _ in months], "month": months * len(forecasts)}
    value_columns = {
        name: np.concatenate([forecast.columns[name] for forecast in forecasts]) for name in forecasts[0].columns
    }
    return pl.DataFrame(key_columns | value_columns).fill_nan(None)


def collect_diagnostics(result: ForecastResult) -> list[str]:
    """Return the diagnostics of `result`, followed by those of each region with the region's name as a prefix."""
    region_diagnostics = [
        f"{region}: {diagnostic}"
        for region, forecast in result.regions.items()
        for diagnostic in forecast.forecast_input.diagnostics
    ]
    return [*result.diagnostics, *region_diagnostics]


def format_summary(result: ForecastResult, options: ForecastOptions) -> str:
    """Return one line with the region count, origin and holiday countries of `result`, and the `options` used."""
    inputs = [forecast.forecast_input for forecast in result.regions.values()]
    countries = sorted({forecast_input.country for forecast_input in inputs if forecast_input.country})
    return (
        f"{len(inputs):,} region(s), {options.horizon} months from {format_iso_month(inputs[0].origin)}, "
        f"{'with known inputs' if options.known_inputs else 'blind'}, "
        f"with the holidays of {', '.join(countries) or 'no country; --country names one'}."
    )
