import numpy as np
import polars as pl
import pytest

from tests.helpers.sales_series import (
    ORIGIN,
    forecast_series,
    forecast_table,
    make_sales_series,
    make_sales_table,
    scale_sales,
)
from wattsift.models.sales.preprocessing import build_forecast_input
from wattsift.models.sales.series import GDP_INDEX
from wattsift.schemas.errors import WattsiftError


@pytest.mark.parametrize(
    ("modify_table", "expected_diagnostic"),
    [
        (lambda table: table.filter(pl.col("month") != "2019-06"), "missing 2019-06"),
        (lambda table: scale_sales(table, pl.col("month") == "2019-11", 0), "0 or less"),
        (lambda table: scale_sales(table, pl.col("month") == "2019-12", 1 / 1.4), "2019-12 is"),
    ],
)
def test_missing_or_partial_month_is_reported_and_does_not_lower_the_forecast(
    tmp_path, modify_table, expected_diagnostic
):
    forecast_input, columns = forecast_table(tmp_path, modify_table(make_sales_table())).regions["north"]
    assert expected_diagnostic in " ".join(forecast_input.diagnostics)
    assert columns["forecast_mwh"] == pytest.approx(forecast_series(make_sales_series())["forecast_mwh"], rel=0.012)


def test_short_series_is_rejected_without_affecting_other_regions(tmp_path):
    tables = [make_sales_table(f"r{seed}", 30, seed) for seed in range(200)]
    short_table = make_sales_table("new", 30)[25:]
    result = forecast_table(tmp_path, pl.concat([*tables, short_table]), origin=None)
    assert len(result.regions) == 200
    assert result.rejected_regions == {"new": "It has 5 month(s) of sales before 2014-07, and needs 15."}


def test_unit_change_error_names_the_month(tmp_path):
    table = scale_sales(make_sales_table(), pl.col("month") >= "2014-04", 1000)
    with pytest.raises(WattsiftError, match=r"jump [\d,]+-fold in 2014-04"):
        forecast_table(tmp_path, table)


@pytest.mark.parametrize("period_months", [3, 12])
def test_ex_ante_input_excludes_the_gdp_of_an_incomplete_period(period_months):
    series = make_sales_series()
    series.covariates[:, GDP_INDEX] = series.covariates[::period_months, GDP_INDEX].repeat(period_months)
    forecast_input = build_forecast_input(series, ORIGIN + 5, horizon=24, is_ex_post=False, country=None)
    assert np.isnan(forecast_input.history.covariates[:, GDP_INDEX]).sum() == 5 % period_months
