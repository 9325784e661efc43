"""`disaggregate_readings` returns tables equal to the output files of `wattsift disaggregate`."""

import asyncio
import json

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.helpers.drivers import make_contract_records, to_rows
from tests.helpers.factories import SENSITIVE_RULES_PATH, make_kettle_readings, run_cli, write_readings_csv
from wattsift.api import disaggregate_readings
from wattsift.schemas.errors import WattsiftError
from wattsift.streams.settings import load_settings

TARIFF = {"price_per_kwh": 0.3}
SETTINGS = {"timezone": "Asia/Kathmandu", "grace_s": 10, "interval_stamp": "end", "tariff": TARIFF}


@pytest.fixture(scope="module")
def command_directory(tmp_path_factory):
    """Return a directory with `readings.csv` and the output files of `wattsift disaggregate` under SETTINGS."""
    directory = tmp_path_factory.mktemp("command")
    pl.DataFrame(to_rows(make_contract_records("intervals")), infer_schema_length=None).write_csv(
        directory / "readings.csv"
    )
    (directory / "settings.toml").write_text("[tariff]\nprice_per_kwh = 0.3\n")
    flags = ["--timezone", "Asia/Kathmandu", "--set", "grace_s=10", "--set", "interval_stamp=end"]
    flags += ["--config", directory / "settings.toml", "--rules", SENSITIVE_RULES_PATH]
    run_cli("disaggregate", directory / "readings.csv", "--out", directory, *flags)
    return directory


def assert_equals_command(result, directory, line_offset):
    for output_name in ("events", "runs", "alerts"):
        table = getattr(result, output_name)
        written_rows = [json.loads(line) for line in (directory / f"{output_name}.jsonl").read_text().splitlines()]
        written_table = pl.DataFrame(written_rows, infer_schema_length=None)
        time_columns = [column for column, dtype in table.schema.items() if dtype == pl.Datetime]
        assert table.height
        assert_frame_equal(
            table,
            written_table.with_columns(pl.col(time_columns).str.to_datetime(time_unit="ms", time_zone="UTC")),
            check_dtypes=False,
        )
    assert_frame_equal(result.power, pl.read_parquet(directory / "power.parquet"), check_exact=True)
    for table, output_name in ((result.energy, "energy.csv"), (result.daily_energy, "energy_daily.csv")):
        assert "cost" in table.columns
        assert_frame_equal(table, pl.read_csv(directory / output_name, schema=table.schema), check_exact=True)
    rejected_rows = result.rejected.with_columns(pl.col("line") + line_offset)
    assert_frame_equal(rejected_rows, pl.read_csv(directory / "refused.csv"))


@pytest.mark.parametrize(
    ("load_input", "line_offset"),
    [
        (str, 0),
        (lambda path: path, 0),
        (lambda path: pl.read_csv(path, infer_schema_length=None, try_parse_dates=True), 1),
        (
            lambda path: pd.read_csv(
                path, parse_dates=["timestamp"], index_col="timestamp", float_precision="round_trip"
            ),
            1,
        ),
    ],
    ids=["str", "Path", "polars", "pandas"],
)
def test_the_result_equals_the_command_output_for_every_input_type(command_directory, load_input, line_offset):
    result = disaggregate_readings(
        load_input(command_directory / "readings.csv"), rules=str(SENSITIVE_RULES_PATH), **SETTINGS
    )
    assert_equals_command(result, command_directory, line_offset)


def test_loaded_settings_apply_inside_a_running_event_loop(command_directory):
    async def disaggregate_in_event_loop():
        settings = load_settings(rules=SENSITIVE_RULES_PATH, **SETTINGS)
        return disaggregate_readings(command_directory / "readings.csv", settings=settings)

    assert_equals_command(asyncio.run(disaggregate_in_event_loop()), command_directory, line_offset=0)


def test_environment_variables_apply_only_through_loaded_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("WATTSIFT_TARIFF", json.dumps(TARIFF))
    path = write_readings_csv(tmp_path / "readings.csv", make_kettle_readings())
    assert "cost" not in disaggregate_readings(path).energy.columns
    assert "cost" in disaggregate_readings(path, settings=load_settings()).energy.columns


def test_empty_and_non_empty_tables_have_the_same_schema(command_directory):
    full_result = disaggregate_readings(command_directory / "readings.csv", rules=SENSITIVE_RULES_PATH)
    times = pd.date_range("2026-03-04", periods=4, freq="30min", tz="UTC")
    sparse_result = disaggregate_readings(pd.DataFrame({"energy_kwh": 0.5}, index=times))
    for name in ("events", "runs", "power", "alerts", "rejected"):
        assert getattr(sparse_result, name).height == 0
        assert getattr(sparse_result, name).schema == getattr(full_result, name).schema
    assert sparse_result.energy["energy_kwh"].sum() == pytest.approx(2)


def test_daily_weather_may_be_a_data_frame():
    dates = pd.date_range("2026-01-01", periods=40, freq="D")
    mean_temp_c = [(7 * index) % 16 for index in range(len(dates))]
    timestamps = pd.date_range("2026-01-01", periods=24 * len(dates), freq="h", tz="UTC")
    energy_kwh = [0.3 + 0.1 * (18 - mean_temp_c[index // 24]) for index in range(len(timestamps))]
    readings = pd.DataFrame({"timestamp": timestamps, "energy_kwh": energy_kwh})
    weather = pd.DataFrame({"date": dates, "mean_temp_c": mean_temp_c})
    assert "heating" in disaggregate_readings(readings, daily_weather=weather).energy["appliance"]
    assert "heating" not in disaggregate_readings(readings).energy["appliance"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grace": 5}, "Bad setting: grace"),
        ({"grace_s": -1}, "Bad setting: grace_s"),
        ({"timezone": "Mars/Olympus"}, "Mars/Olympus"),
        ({"unit": "horsepower"}, "`unit` must be one of"),
        ({"kind": "voltage"}, "`kind` must be one of"),
        ({"model": "no-such-directory"}, "not a model bundle"),
    ],
)
def test_the_error_names_the_invalid_argument(tmp_path, arguments, message):
    path = write_readings_csv(tmp_path / "readings.csv", make_kettle_readings())
    with pytest.raises(WattsiftError, match=message):
        disaggregate_readings(path, **arguments)


def test_the_error_for_an_input_without_a_valid_row_names_the_first_line():
    readings = pl.DataFrame({"meter_id": "m", "timestamp": ["1990-01-01T00:00:00Z"] * 3, "power_w": [100.0, 150, 300]})
    with pytest.raises(WattsiftError, match=r"The DataFrame: no row can be used\. Line 1: The time is missing"):
        disaggregate_readings(readings)


def test_overlapping_power_and_intervals_are_counted_once():
    power_times = pd.date_range("2026-03-04 06:00", "2026-03-04 12:00", freq="min", tz="UTC")
    interval_times = pd.date_range("2026-03-04", periods=24, freq="h", tz="UTC")
    power = pd.DataFrame({"timestamp": power_times, "power_w": 1000.0})
    intervals = pd.DataFrame({"timestamp": interval_times, "energy_kwh": 1.0, "interval_s": 3600})
    result = disaggregate_readings(pd.concat([power, intervals]).assign(meter_id="m"))
    assert result.energy["energy_kwh"].sum() == pytest.approx(24)
    assert result.daily_energy["energy_kwh"].sum() == pytest.approx(24)
