"""The aggregate's columns, unit and kind are inferred, or an error names the required option."""

import polars as pl
import pytest

from tests.helpers.reading_files import INTERVAL_ZONE, assert_intervals, build_interval_csv, read_content
from wattsift.schemas.errors import WattsiftError

AMBIGUOUS_FILES = {
    "--unit": (build_interval_csv("Time,Usage", "{start:%F %R},{kwh}"), {"unit": "kWh"}),
    "--column": (
        build_interval_csv("Time,Flat 1 kWh,Flat 2 kWh", "{start:%F %R},{kwh},{export_kwh}"),
        {"columns": ("flat 1",)},
    ),
    "--meter-column": (
        build_interval_csv("Flat,Time,kWh", "x,{start:%F %R},{kwh}", "y,{start:%F %R},{export_kwh}"),
        {"meter_column": "Flat"},
    ),
}


@pytest.mark.parametrize("option", AMBIGUOUS_FILES)
def test_ambiguous_columns_raise_an_error_that_names_the_resolving_option(tmp_path, option):
    content, options = AMBIGUOUS_FILES[option]
    with pytest.raises(WattsiftError, match=option):
        read_content(tmp_path, content, timezone=INTERVAL_ZONE.key)
    table = read_content(tmp_path, content, timezone=INTERVAL_ZONE.key, **options).table
    assert_intervals(table.filter(pl.col("meter_id") != "y"))


def test_units_are_read_from_the_row_below_the_header(tmp_path):
    content = build_interval_csv("Time,Usage\n,[Wh]", "{start:%F %R},{wh}")
    assert_intervals(read_content(tmp_path, content, timezone=INTERVAL_ZONE.key).table.drop_nulls("time_ms"))


def test_appliance_total_is_not_selected_as_the_aggregate(tmp_path):
    content = build_interval_csv("Time,Dishwasher total kWh,Clamp kWh", "{start:%F %R},{export_kwh},{kwh}")
    with pytest.raises(WattsiftError, match="--column"):
        read_content(tmp_path, content, timezone=INTERVAL_ZONE.key)


def test_short_increasing_series_requires_the_kind_option(tmp_path):
    content = "Time,kWh\n" + "".join(f"2026-01-05 1{index}:00,{index + 1}\n" for index in range(6))
    with pytest.raises(WattsiftError, match="--kind"):
        read_content(tmp_path, content, timezone=INTERVAL_ZONE.key)
    assert read_content(tmp_path, content, timezone=INTERVAL_ZONE.key, kind="register").table["register"].all()
