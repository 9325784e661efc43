import asyncio
import dataclasses
import inspect
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest
import typer
from polars.testing import assert_frame_equal

from tests.helpers.factories import run_cli
from tests.helpers.sales_series import make_sales_table
from wattsift.api.forecasting import forecast_sales
from wattsift.cli.main import app
from wattsift.schemas.errors import WattsiftError

OPTIONS = {
    "origin": "2020-01",
    "horizon": 13,
    "known_inputs": True,
    "country": "KR",
    "growth_pct": 3,
    "cooling_base_c": 20,
    "heating_base_c": 15,
}
TABLE_LOADERS = {"path": lambda path: path, "str": str, "polars": pl.read_csv, "pandas": pd.read_csv}


@pytest.fixture(scope="module")
def input_paths(tmp_path_factory):
    """Return the sales, weather and GDP CSV paths by keyword. The sales lack 2019-06, and region "new" is too short."""
    directory = tmp_path_factory.mktemp("inputs")
    sales = pl.concat([make_sales_table("north"), make_sales_table("south", seed=1), make_sales_table("new", 5)])
    dates = pl.date_range(date(2012, 1, 1), date(2021, 12, 31), eager=True)
    noise_c = np.random.default_rng(0).normal(0, 3, len(dates))
    temperatures_c = 12 - 12 * np.cos(2 * np.pi * dates.dt.ordinal_day().to_numpy() / 365) + noise_c
    tables = {
        "sales": sales.filter(pl.col("month") != "2019-06").select("region", "month", "sales_mwh"),
        "daily_weather": pl.DataFrame({"date": dates, "mean_temp_c": temperatures_c.round(1)}),
        "gdp": pl.DataFrame({"period": range(2012, 2022), "gdp": [100, 103, 104, 108, 110, 111, 115, 118, 114, 121]}),
    }
    for name, table in tables.items():
        table.write_csv(directory / f"{name}.csv")
    return {name: directory / f"{name}.csv" for name in tables}


@pytest.fixture(scope="module")
def command_output(input_paths, tmp_path_factory):
    """Return the details table and the stdout lines of `wattsift forecast` on `input_paths` with OPTIONS."""
    directory = tmp_path_factory.mktemp("outputs")
    flags = ["--daily-weather", input_paths["daily_weather"], "--gdp", input_paths["gdp"]]
    for name, value in OPTIONS.items():
        flag = f"--{name.replace('_', '-')}"
        flags += [flag] if value is True else [flag, value]
    output = run_cli("forecast", input_paths["sales"], "--out", directory / "forecast.csv", *flags)
    return pl.read_csv(directory / "forecast-details.csv"), output.splitlines()


def assert_matches_command(result, command_output):
    expected_months, printed_lines = command_output
    assert_frame_equal(result.months, expected_months, check_exact=True)
    assert result.rejected.to_dicts() == [
        {"region": "new", "reason": "It has 5 month(s) of sales before 2020-01, and needs 15."}
    ]
    assert printed_lines[-1].startswith("Wrote ")
    assert result.diagnostics == printed_lines[:-1]
    assert any("missing 2019-06" in diagnostic for diagnostic in result.diagnostics)


@pytest.mark.parametrize("load_table", TABLE_LOADERS.values(), ids=TABLE_LOADERS)
def test_result_equals_the_command_output(input_paths, command_output, load_table):
    tables = {name: load_table(path) for name, path in input_paths.items()}
    assert_matches_command(forecast_sales(**tables, **OPTIONS), command_output)


@pytest.mark.parametrize("load_table", TABLE_LOADERS.values(), ids=TABLE_LOADERS)
def test_forecast_sales_runs_inside_a_running_event_loop(input_paths, command_output, load_table):
    async def run_forecast():
        tables = {name: load_table(path) for name, path in input_paths.items()}
        return forecast_sales(**tables, **OPTIONS)

    assert_matches_command(asyncio.run(run_forecast()), command_output)


def test_keywords_and_defaults_equal_the_command_flags():
    command = typer.main.get_command(app).commands["forecast"]
    flag_defaults = {flag.name: flag.default for flag in command.params if flag.name not in ("file", "out")}
    parameters = inspect.signature(forecast_sales).parameters.values()
    keywords = [parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    assert {keyword.name: keyword.default for keyword in keywords} == flag_defaults


def convert_months_to_dates(table):
    return table.with_columns((pl.col("month") + "-01").str.to_date())


def convert_to_pandas(table, convert_months):
    frame = pd.DataFrame(table.to_dict(as_series=False))
    return frame.assign(month=convert_months(pd.to_datetime(frame["month"])))


MONTH_CONVERSIONS = {
    "polars date": convert_months_to_dates,
    "polars month-end date": lambda table: convert_months_to_dates(table).with_columns(pl.col("month").dt.month_end()),
    "polars datetime": lambda table: convert_months_to_dates(table).cast({"month": pl.Datetime}),
    "polars zoned datetime": lambda table: convert_months_to_dates(table).with_columns(
        pl.col("month").cast(pl.Datetime).dt.replace_time_zone("Asia/Seoul")
    ),
    "pandas date": lambda table: convert_to_pandas(table, lambda months: months.dt.date),
    "pandas datetime": lambda table: convert_to_pandas(table, lambda months: months),
    "pandas zoned datetime": lambda table: convert_to_pandas(table, lambda months: months.dt.tz_localize("Asia/Seoul")),
    "pandas period": lambda table: convert_to_pandas(table, lambda months: months.dt.to_period("M")),
    "pandas unnamed period index": lambda table: (
        convert_to_pandas(table, lambda months: months.dt.to_period("M")).set_index("month").rename_axis(None)
    ),
    "pandas unnamed datetime index": lambda table: (
        convert_to_pandas(table, lambda months: months).set_index("month").rename_axis(None)
    ),
}


@pytest.mark.parametrize("convert_months", MONTH_CONVERSIONS.values(), ids=MONTH_CONVERSIONS)
def test_temporal_month_column_equals_text_months(convert_months):
    table = make_sales_table(month_count=36)
    assert_frame_equal(forecast_sales(convert_months(table)).months, forecast_sales(table).months, check_exact=True)


def test_temporal_weather_and_gdp_columns_equal_text(input_paths):
    weather = pd.read_csv(input_paths["daily_weather"])
    quarters = pd.period_range("2012Q1", "2021Q4", freq="Q")
    gdp = pd.DataFrame({"period": quarters, "gdp": 100 + np.arange(len(quarters)) ** 1.2})
    expected_result = forecast_sales(
        input_paths["sales"], daily_weather=weather, gdp=gdp.assign(period=quarters.strftime("%Y-Q%q")), **OPTIONS
    )
    dates = pd.to_datetime(weather["date"])
    for date_column in (dates, dates.dt.date, dates.dt.to_period("D")):
        result = forecast_sales(
            input_paths["sales"], daily_weather=weather.assign(date=date_column), gdp=gdp, **OPTIONS
        )
        assert_frame_equal(result.months, expected_result.months, check_exact=True)


def test_table_keywords_select_the_sales_and_name_the_region():
    table = make_sales_table(month_count=36)
    ambiguous_table = table.select("month", sold=pl.col("sales_mwh"), generated=pl.col("sales_mwh") * 2)
    result = forecast_sales(ambiguous_table, sales_column="sold", sales_unit="mwh", region="north")
    assert_frame_equal(result.months, forecast_sales(table.select("region", "month", "sales_mwh")).months)


def test_result_is_frozen_and_has_a_typed_empty_rejected_table():
    result = forecast_sales(make_sales_table(month_count=36))
    assert_frame_equal(result.rejected, pl.DataFrame(schema={"region": pl.String, "reason": pl.String}))
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.months = None


@pytest.mark.parametrize(
    ("keywords", "expected_error"),
    [
        ({"method": "arima"}, "`method` must be one of 'default', 'paper'"),
        ({"sales_unit": "joule"}, "`sales_unit` must be one of"),
        ({"date_order": "ymd"}, "`date_order` must be one of"),
        ({"decimal": ";"}, "`decimal` must be one of"),
        ({"horizon": 0}, "horizon must be 1 to 60"),
        ({"origin": "soon"}, "should look like 2026-01"),
        ({"origin": "2012-06"}, "The DataFrame has no region that can be forecast"),
        ({"gdp": [1, 2]}, "must be a path"),
    ],
)
def test_invalid_argument_raises_a_wattsift_error(keywords, expected_error):
    with pytest.raises(WattsiftError, match=expected_error):
        forecast_sales(make_sales_table(month_count=36), **keywords)
