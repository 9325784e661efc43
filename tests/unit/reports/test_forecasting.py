import polars as pl
import pytest

from tests.helpers.sales_layouts import LONG_FORMAT_ROWS, write_csv_rows
from tests.helpers.sales_series import forecast_table, make_sales_table
from wattsift.models.sales.regions import ForecastOptions
from wattsift.models.sales.series import GDP_INDEX, TEMPERATURE_INDEX
from wattsift.reports.backtest import backtest, default_origins
from wattsift.reports.forecasting import Sources, forecast, read_regions
from wattsift.reports.pages.sales import write_backtest_report
from wattsift.schemas.errors import WattsiftError


def test_conflicting_rows_are_rejected(tmp_path):
    with pytest.raises(WattsiftError, match="two different rows for 2012-01"):
        forecast_table(tmp_path, pl.concat([make_sales_table(), make_sales_table(seed=1)]))


def test_degree_days_from_daily_temperatures_match_the_published_values(data_directory, tmp_path):
    published_table = pl.read_csv(data_directory / "sales" / "kr_national.csv")
    published_table.drop("mean_temp_c", "cdd", "hdd").write_csv(tmp_path / "sales.csv")
    sources = Sources(daily_weather=data_directory / "sales" / "kr_daily_temp.csv")
    history = forecast(tmp_path / "sales.csv", sources=sources).regions["KR"].forecast_input.history
    assert history.covariates == pytest.approx(published_table[:, 3:].to_numpy(), abs=0.11)


def test_hourly_weather_is_averaged_and_unmatched_regions_are_reported(tmp_path):
    make_sales_table().drop("mean_temp_c").write_csv(tmp_path / "sales.csv")
    hourly_lines = [
        f"north,2019-06-{day_of_month:02} {hour}:00,{hour}" for day_of_month in range(1, 31) for hour in (10, 20)
    ]
    weather_path = tmp_path / "weather.csv"
    weather_path.write_text("\n".join(["region,date,mean_temp_c", *hourly_lines, "Nord,2019-06-01 10:00,5"]))
    result = forecast(tmp_path / "sales.csv", origin="2019-07", sources=Sources(daily_weather=weather_path))
    assert result.regions["north"].forecast_input.history.covariates[-1, TEMPERATURE_INDEX] == 15
    assert result.diagnostics[-1].endswith("are not used: Nord.")


def test_gdp_without_a_region_column_applies_to_every_region(tmp_path):
    gdp_path = write_csv_rows(tmp_path, [["period", "gdp"], [2022, 100], [2023, 103]], "gdp.csv")
    regions = read_regions(write_csv_rows(tmp_path, LONG_FORMAT_ROWS), Sources(gdp=gdp_path)).regions
    assert [series.covariates[[0, -1], GDP_INDEX].tolist() for series in regions] == [[100, 103]] * 2


def test_gdp_without_a_region_column_applies_to_every_region_even_if_one_is_named_all(tmp_path):
    sales = pl.concat([make_sales_table("all", 30), make_sales_table("north", 30)])
    sales.drop("gdp").write_csv(tmp_path / "sales.csv")
    (tmp_path / "gdp.csv").write_text("period,gdp\n2012,7\n")
    regions = read_regions(tmp_path / "sales.csv", Sources(gdp=tmp_path / "gdp.csv")).regions
    assert {series.region: series.covariates[0, GDP_INDEX] for series in regions} == {"all": 7, "north": 7}


def test_documented_calls_accept_string_paths(tmp_path):
    sales_path = str(tmp_path / "sales.csv")
    make_sales_table().drop("gdp").write_csv(sales_path)
    sources = Sources(gdp=str(write_csv_rows(tmp_path, [["period", "gdp"], [2012, 7]], "gdp.csv")))
    forecast(sales_path, str(tmp_path / "forecast.csv"), sources=sources)
    assert pl.read_csv(tmp_path / "forecast.csv").height == 24

    regions = read_regions(sales_path, sources).regions
    assert regions[0].covariates[0, GDP_INDEX] == 7
    result = backtest(regions, default_origins(regions, horizon=24), ForecastOptions())
    assert write_backtest_report(str(tmp_path), "sales", result) == tmp_path / "report.html"
