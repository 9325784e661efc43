import polars as pl

from tests.helpers.sales_series import ORIGIN, ORIGIN_INDEX, forecast_table, make_sales_table, scale_sales


def test_default_origin_ignores_trailing_zeros_and_a_mistyped_year(tmp_path):
    mistyped_row = make_sales_table("c")[:1].with_columns(month=pl.lit("2032-12"))
    table = pl.concat(
        [make_sales_table("a"), make_sales_table("b"), make_sales_table("c")[:ORIGIN_INDEX], mistyped_row]
    )
    table = scale_sales(table, pl.col("month").str.starts_with("202"), 0)
    result = forecast_table(tmp_path, table, origin=None)
    assert {forecast.forecast_input.origin for forecast in result.regions.values()} == {ORIGIN}
