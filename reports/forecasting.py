"""Forecast the sales in a file, and write the results as CSV files and a report."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from ..api.forecasting import RegionalSales, build_forecast_table, forecast_regional_sales, read_regional_sales
from ..models.sales.forecast import PREDICTION_BOUND_Z_SCORES
from ..models.sales.monthly_join import DegreeDayBases
from ..models.sales.regions import ForecastOptions, ForecastResult
from ..readers.sales import TableOptions
from ..schemas.errors import wrap_write_errors
from .writers.spreadsheets import write_csv


@dataclass(frozen=True)
class Sources:
    """The read options of a sales table, and the paths of the weather and GDP tables to join to it.

    A weather or GDP table without a region column applies to all regions.
    """

    table: TableOptions = field(default_factory=TableOptions)
    daily_weather: Path | str | None = None
    gdp: Path | str | None = None
    bases: DegreeDayBases = field(default_factory=DegreeDayBases)


def read_regions(path: Path | str, sources: Sources) -> RegionalSales:
    """Read the sales of each region from `path`, joined with the weather and GDP that `sources` names."""
    return read_regional_sales(path, sources.table, sources.daily_weather, sources.gdp, sources.bases)


def forecast(
    path: Path | str,
    out: Path | str | None = None,
    origin: str | None = None,
    options: ForecastOptions | None = None,
    sources: Sources | None = None,
    on_region: Callable[[int], None] = lambda _region_count: None,
) -> ForecastResult:
    """Forecast every region in `path` from `origin`, which by default is the month after the file's last sales.

    If `out` is given, write that CSV file, and `<name>-details.csv` and `<name>-report.html` in the same directory.
    `on_region` is called after each region, with the total number of regions.
    """
    path = Path(path)
    regional_sales = read_regions(path, sources or Sources())
    result = forecast_regional_sales(path, regional_sales, origin, options or ForecastOptions(), on_region)
    if out is not None:
        _write_output_files(result, Path(out), path.name)
    return result


def as_table(result: ForecastResult) -> pl.DataFrame:
    """Return one row for each region and forecast month of `result`, with the columns of the details file."""
    return build_forecast_table(result)


def get_sidecar_paths(output_path: Path) -> tuple[Path, Path]:
    """Return the paths of the details file and the report that accompany the CSV file `output_path`."""
    from .pages.page import resolve_report_path

    details_path = output_path.with_name(f"{output_path.stem}-details.csv")
    return details_path, resolve_report_path(output_path.parent, "forecast", f"{output_path.stem}-")


def _write_output_files(result: ForecastResult, output_path: Path, input_name: str) -> None:
    from .pages.sales import write_forecast_report

    table = as_table(result)
    details_path, _ = get_sidecar_paths(output_path)
    with wrap_write_errors("forecast", output_path):
        write_csv(table.select("region", "month", "forecast_mwh", *PREDICTION_BOUND_Z_SCORES), output_path)
        write_csv(table, details_path)
    write_forecast_report(output_path, input_name, result)
