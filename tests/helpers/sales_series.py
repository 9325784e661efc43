"""Simulated sales as tables and series, and shortcuts for forecasting them."""

import msgspec
import numpy as np
import polars as pl

from wattsift.models.sales.regions import ForecastOptions, forecast_regions
from wattsift.models.sales.series import SalesSeries
from wattsift.models.sales.simulation import simulate_sales
from wattsift.reports.forecasting import forecast

FIRST_MONTH = 2012 * 12
ORIGIN = 2020 * 12
ORIGIN_INDEX = ORIGIN - FIRST_MONTH


def make_sales_table(region="north", month_count=120, seed=0):
    return pl.DataFrame(msgspec.to_builtins(simulate_sales(region, FIRST_MONTH, month_count, seed)))


def make_sales_series(region="north", seed=0):
    values = make_sales_table(region, seed=seed).drop("region", "month").to_numpy()
    return SalesSeries(region, FIRST_MONTH, sales_mwh=values[:, 0].copy(), covariates=values[:, 1:].copy())


def forecast_series(series, **options):
    """Return the output columns of a forecast of `series` from ORIGIN."""
    return forecast_regions([series], ORIGIN, ForecastOptions(**options)).regions[series.region].columns


def forecast_table(directory, table, origin="2020-01", **options):
    """Write `table` as a CSV file in `directory`, and return the result of forecasting that file."""
    path = directory / "sales.csv"
    table.write_csv(path)
    return forecast(path, origin=origin, options=ForecastOptions(**options))


def scale_sales(table, condition, factor):
    """Return `table` with the sales multiplied by `factor` in the rows that satisfy `condition`."""
    return table.with_columns(sales_mwh=pl.col("sales_mwh") * pl.when(condition).then(factor).otherwise(1))


def compute_mape(forecast_mwh, actual_mwh):
    return 100 * np.abs(forecast_mwh / actual_mwh - 1).mean()
