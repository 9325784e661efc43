"""The sales agent on real data: forecasts from billed sales, and monthly totals from meter readings."""

import time

import polars as pl
import pytest

from tests.integration.deployment import wait_until
from wattsift.schemas.topics import Topic
from wattsift.streams.meters import inspect_meter

LONDON_TIMEZONE = "Europe/London"


def test_the_file_commands_forecast_for_korea_is_published_once_across_kills(deployment, data_directory, tmp_path):
    sales_path = data_directory / "sales" / "kr_national.csv"
    deployment.run_command("forecast", sales_path, "--out", tmp_path / "file.csv")

    first_worker = deployment.start_worker()
    deployment.run_command("publish", sales_path)
    deployment.wait_until_consumed(topic=Topic.BILLED_SALES)
    first_worker.kill()  # The forecast is not due yet, or its model is being fitted.

    second_worker = deployment.start_worker()
    third_worker = deployment.start_worker()
    wait_until(
        lambda: deployment.read_json_records(Topic.SALES_FORECASTS), describe_failure=second_worker.read_log_tail
    )
    deployment.run_command("publish", data_directory / "sales" / "kr_daily_temp.csv", "--region", "KR")
    deployment.run_command("publish", sales_path)
    second_worker.kill()
    wait_until(
        lambda: deployment.read_json_records(Topic.MONTHLY_FEATURES)[-1]["month"].startswith("2025"),
        describe_failure=third_worker.read_log_tail,
    )

    (forecast,) = deployment.read_json_records(Topic.SALES_FORECASTS)
    assert forecast["months"] == pl.read_csv(tmp_path / "file-details.csv").drop("region").to_dicts()
    assert deployment.read_json_records(Topic.DEAD_LETTERS) == []


def read_london_intervals(data_directory):
    """Return the half-hourly energy of the London homes, in time order."""
    readings = pl.read_parquet(data_directory / "fleets" / "london" / "readings.parquet")
    valid_readings = readings.drop_nulls().drop_nans().sort("timestamp")
    half_hour_kwh = pl.col("aggregate") / 2000  # The column holds the mean power in watts.
    return valid_readings.select(pl.col("household").alias("meter_id"), "timestamp", energy_kwh=half_hour_kwh)


def sum_monthly_mwh(intervals):
    local_month = pl.col("timestamp").dt.convert_time_zone(LONDON_TIMEZONE).dt.strftime("%Y-%m")
    total_mwh = pl.col("energy_kwh").cast(pl.Float64).sum() / 1000
    return dict(intervals.group_by(local_month).agg(total_mwh).rows())


def read_latest_features(deployment):
    """Return the latest `Topic.MONTHLY_FEATURES` record of each month."""
    return {record["month"]: record for record in deployment.read_json_records(Topic.MONTHLY_FEATURES)}


def test_metered_totals_equal_the_monthly_sums_of_londons_readings_across_a_kill(deployment, data_directory, tmp_path):
    intervals = read_london_intervals(data_directory)
    expected_totals = sum_monthly_mwh(intervals)
    # The files overlap by 1,000 rows, which must be counted once.
    intervals[:200_000].write_parquet(tmp_path / "first.parquet")
    intervals[199_000:].write_parquet(tmp_path / "second.parquet")

    deployment.run_command("publish", tmp_path / "first.parquet", "--region", "london")
    worker = deployment.start_worker(timezone=LONDON_TIMEZONE)
    wait_until(lambda: worker.get_metric("wattsift_readings_total", outcome="used") > 20_000)
    worker.kill()
    deployment.run_command("publish", tmp_path / "second.parquet", "--region", "london", "--pack", 48)
    deployment.start_worker(timezone=LONDON_TIMEZONE)
    deployment.wait_until_consumed()

    def poll_totals():
        time.sleep(0.5)  # Each call opens a consumer, which competes with the worker for CPU time.
        return {month: record["metered_mwh"] for month, record in read_latest_features(deployment).items()}

    wait_until(
        lambda: poll_totals() == pytest.approx(expected_totals, rel=1e-7),
        describe_failure=lambda: f"The totals are {poll_totals()}, expected {expected_totals}.",
    )

    # The readings of one of the 22 homes end in January.
    features_by_month = read_latest_features(deployment)
    assert features_by_month["2013-02"]["meters"] == 22
    assert features_by_month["2013-02"]["coverage"] == pytest.approx(21 / 22, abs=0.001)
    assert features_by_month["2013-06"]["meters"] == 21
    assert features_by_month["2013-06"]["coverage"] == pytest.approx(1, abs=0.001)

    meter_id = intervals["meter_id"][0]
    assert '"interval_s": 1800' in deployment.run_command("inspect", meter_id)
    capabilities = inspect_meter(deployment.settings, meter_id)["supports"]
    assert capabilities["heat_pump"] == "yes"
    assert capabilities["appliances"] == "needs power every 60 s or less"
