import polars as pl
import pytest

from tests.helpers.sales_series import forecast_table, make_sales_table
from wattsift.reports.forecasting import as_table
from wattsift.schemas.errors import WattsiftError


def make_subregion_table():
    return pl.concat([make_sales_table(region, seed=seed) for seed, region in enumerate(("a", "b", "c"))])


def append_total_region(table, region_name):
    total_rows = table.group_by("month").agg(pl.col("sales_mwh").sum()).with_columns(region=pl.lit(region_name))
    return pl.concat([table, total_rows], how="diagonal")


@pytest.mark.parametrize("has_total_rows", [True, False])
def test_region_forecasts_sum_to_their_total(tmp_path, has_total_rows):
    if has_total_rows:
        result = forecast_table(tmp_path, append_total_region(make_subregion_table(), "sum"))
    else:
        result = forecast_table(tmp_path, make_subregion_table(), total="sum")
    forecasts = as_table(result)
    subregion_forecasts = forecasts.filter(pl.col("region") != "sum")
    monthly_sums = subregion_forecasts.group_by("month", maintain_order=True).agg(pl.col("forecast_mwh").sum())
    total_mwh = forecasts.filter(region="sum")["forecast_mwh"].to_numpy()
    assert monthly_sums["forecast_mwh"].to_numpy() == pytest.approx(total_mwh, rel=1e-6)


def test_no_total_is_added_if_a_region_is_rejected(tmp_path):
    conflicting_row = make_sales_table("c")[:1]
    result = forecast_table(tmp_path, pl.concat([make_subregion_table(), conflicting_row]), total="sum")
    assert list(result.regions) == ["a", "b"]


def test_second_total_is_an_error(tmp_path):
    with pytest.raises(WattsiftError, match="all is already the total"):
        forecast_table(tmp_path, append_total_region(make_subregion_table(), "all"), total="sum")
