"""`read_readings` and `stream_readings`: equivalent formats, errors, settings and chunking."""

from datetime import datetime, timedelta

import polars as pl
import pytest
from pytest import approx

from tests.helpers.factories import create_meter_processor, make_batch
from tests.helpers.reading_files import (
    AUTUMN_START,
    EXPECTED_POWER_ROWS,
    HALF_HOUR,
    IMPORT_KWH,
    INTERVAL_ZONE,
    POWER_TIMES,
    assert_intervals,
    build_interval_csv,
    build_power_csv,
    get_power_rows,
    list_interval_starts,
    read_content,
    to_epoch_ms,
)
from wattsift.processors.meter.settings import MeterSettings
from wattsift.readers.readings import read_readings, stream_readings
from wattsift.readers.rows import ReadOptions
from wattsift.readers.tabular import spool
from wattsift.schemas.errors import WattsiftError
from wattsift.streams.publish import encode_readings
from wattsift.streams.settings import Settings

EQUIVALENT_FILES = {
    "canonical": build_power_csv(),
    "Windows": "\ufeff" + build_power_csv().replace("\n", "\r\n"),
    "semicolons and decimal commas": build_power_csv(
        "meter_id;timestamp;power_w", "007;{time:%d.%m.%Y %H:%M};{watts_with_comma}"
    ),
    "carriage returns": build_power_csv().replace("\n", "\r"),
    "UTF-16": build_power_csv().encode("utf-16"),
    "tabs": build_power_csv().replace(",", "\t"),
    "a title and empty rows": 'Export of "my meter\n\n' + build_power_csv().replace("\n", "\n,,\n\n"),
    "unnormalized headers": build_power_csv(
        " Meter ID , TimeStamp ,Power (W)", "007 , {time:%Y-%m-%d %H:%M:%S}, {watts}"
    ),
    "other columns and order": build_power_csv(
        "power_w,note,timestamp,meter_id", '"{watts:,}","a, b",{time:%FT%TZ},007'
    ),
    "kilowatts": build_power_csv("meter_id,timestamp,Power [kW]", "007,{time:%FT%TZ},{kw}"),
    "offsets": build_power_csv(row_template="007,{berlin_time:%Y-%m-%d %H:%M:%S%z},{watts}"),
    "named UTC": build_power_csv(row_template="007,{time:%Y/%m/%d %H:%M:%S} UTC,{watts}"),
    "US dates": build_power_csv(row_template="007,{time:%-m/%-d/%y %-I:%M %p},{watts}"),
    "month names": build_power_csv(row_template="007,{time:%d-%b-%Y %H:%M},{watts}"),
    "epoch seconds": build_power_csv(row_template="007,{epoch_s},{watts}"),
    "epoch milliseconds": build_power_csv(row_template="007,{epoch_s}000,{watts}"),
    "a line break in the header": build_power_csv('meter_id,timestamp,"Power\n(W)"'),
    "a title with an unpaired quote": '"My meter\n' + build_power_csv(),
    "units in the cells": build_power_csv(row_template="007,{time:%FT%TZ},{watts} w"),
    "newest first": "\n".join([build_power_csv().splitlines()[0], *reversed(build_power_csv().splitlines()[1:])]),
}


@pytest.mark.parametrize("content", EQUIVALENT_FILES.values(), ids=EQUIVALENT_FILES)
def test_equivalent_file_produces_the_same_readings(tmp_path, content):
    assert get_power_rows(read_content(tmp_path, content)) == EXPECTED_POWER_ROWS


def test_similar_meter_ids_remain_distinct_with_a_diagnostic(tmp_path):
    readings = read_content(tmp_path, build_power_csv().replace("007", "north").replace("north", "North.", 1))
    assert set(readings.table["meter_id"]) == {"North.", "north"}
    assert "'North.' and 'north' were read as two meters" in readings.diagnostics[0]


def test_timestamp_outlier_in_a_packed_record_rejects_only_that_reading(tmp_path):
    readings = read_content(tmp_path, build_power_csv().replace("2026-03-14T13:00", "1970-01-01T00:00"))
    processor = create_meter_processor()
    processor.process(make_batch(encode_readings(readings.table, pack=100)))
    assert processor.counts["used"] == 4
    assert processor.counts["rejected"] == 1


def test_malformed_rows_keep_their_line_numbers_and_do_not_affect_other_rows(tmp_path):
    lines = build_power_csv().splitlines()
    malformed_lines = ["007,yesterday,5", "007", "007,2026-03-14T13:01:30Z,1,234"]
    table = read_content(tmp_path, "\n".join([*lines[:3], *malformed_lines, *lines[3:]])).table
    assert table.select("meter_id", "time_ms", "watts").drop_nulls().rows() == EXPECTED_POWER_ROWS
    assert table["line"].to_list() == list(range(2, 10))


AMBIGUOUS_DATE_TIMES = [time.replace(day=4) for time in POWER_TIMES]
AMBIGUOUS_FILES = {
    "--date-order": (
        build_power_csv(row_template="007,{time:%d/%m/%Y %H:%M},{watts}", times=AMBIGUOUS_DATE_TIMES),
        {"date_order": "dmy"},
    ),
    "--unit": (
        build_power_csv("meter_id,timestamp,power", "007,{time:%FT%TZ},{kw}", times=AMBIGUOUS_DATE_TIMES),
        {"unit": "kW"},
    ),
    "--decimal": (
        build_power_csv(row_template='007,{time:%FT%TZ},"{watts:,.0f}"', times=AMBIGUOUS_DATE_TIMES),
        {"decimal": "."},
    ),
}


@pytest.mark.parametrize("option", AMBIGUOUS_FILES)
def test_ambiguous_cells_raise_an_error_that_names_the_resolving_option(tmp_path, option):
    content, options = AMBIGUOUS_FILES[option]
    with pytest.raises(WattsiftError, match=option):
        read_content(tmp_path, content)
    rows = get_power_rows(read_content(tmp_path, content, **options))
    assert rows[1] == ("007", AMBIGUOUS_DATE_TIMES[1].timestamp() * 1000, 2741)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "no header"),
        (build_power_csv("meter_id,timestamp,Power (mW)"), "unit that isn't read"),
        (build_power_csv("meter_id,timestamp,Load (MW)"), "unit that isn't read"),
        (
            build_power_csv() + "\nmeter_id,timestamp,gas_m3\n007,2026-03-15T00:00:00Z,9\n",
            "line 8, starts another table",
        ),
        ("time,power_w\n24-03-13 00:00,100\n24-03-14 00:00,200\n24-03-15 00:00,100\n", "year first"),
        ('[{"timestamp": 1773493200, "power_w": 5}]', "JSON Lines"),
        ('{\n  "readings": []\n}', "JSON Lines"),
        ('timestamp,power_w,note\n1773493200,50,5" pipe\n1773493260,60,\n', "unpaired quote"),
        ("timestamp;power_w\n1773493200;850\n1773493260;2.741\n1773493320;1.200", "--decimal"),
        ("timestamp,power\n1773493200,0.85\n1773493260,-9999\n1773493320,2.7", "--unit"),
        ("meter_id,timestamp,power_w\n", "no readings"),
        (build_power_csv(row_template="007,{time:%FT%TZ},{kw} kW"), "are in kW"),
        (build_power_csv("meter_id,timestamp,power", "007,{time:%FT%TZ},{watts} MW"), "unit that isn't read"),
        ("date,period,energy_kwh\n2026-03-14,1,5\n2026-03-14,2,3\n", "counts to 2 within a day"),
        (build_power_csv("meter_id,timestamp,volts"), "power_w"),
        (build_power_csv("meter_id,timestamp,energy"), "needs its unit"),
        (build_power_csv("power_w,timestamp,Power (W)"), "more than one column named power_w"),
        (build_power_csv(row_template="007,soon,{watts}"), "Line 2 has 'soon'"),
        (build_power_csv(row_template="007,{time:%FT%TZ},{watts_with_comma}"), "more cells than the header"),
        (build_power_csv("house,timestamp,power_w") + "008,2026-03-14T13:00:00Z,5\n", "If house names the meter"),
    ],
)
def test_invalid_file_raises_an_error_that_states_the_reason(tmp_path, content, expected_message):
    with pytest.raises(WattsiftError, match=expected_message):
        read_content(tmp_path, content)


def test_concatenated_tables_are_rejected_instead_of_read_as_corrections(tmp_path):
    first_table = build_interval_csv("Time,kWh", "{utc:%FT%TZ},{kwh}")
    second_table = build_interval_csv("Time,kWh", "{utc:%FT%TZ},{export_kwh}")
    with pytest.raises(WattsiftError, match="different values for the same times"):
        read_content(tmp_path, f"Phase A\n{first_table}Phase B\n{second_table}", timezone=INTERVAL_ZONE.key)


def test_energy_of_one_minute_intervals_is_converted_to_power(tmp_path):
    step = timedelta(minutes=1)
    content = build_interval_csv("End,Energy (Wh),Returned (Wh)", "{end:%FT%T%z},{wh},5", step=step)
    table = read_content(tmp_path, content, timezone=INTERVAL_ZONE.key).table
    assert table["watts"].to_list() == approx([(kwh * 1000 - 5) * 60 for kwh in IMPORT_KWH])
    assert table["time_ms"].to_list() == to_epoch_ms(list_interval_starts(step=step))


def write_csv(directory, content):
    path = directory / "readings.csv"
    path.write_text(content)
    return path


def read_and_compare_with_stream(path, settings):
    """Assert that `read_readings` and `stream_readings` agree for `path` and `settings`, and return the table."""
    readings = read_readings(path, ReadOptions(), settings)
    stream = stream_readings(path, ReadOptions(), settings, chunk_rows=50)
    assert readings.table.equals(pl.concat(table for table, _ in stream.chunks))
    assert readings.diagnostics == stream.diagnostics
    return readings.table


@pytest.mark.parametrize("settings_class", [MeterSettings, Settings])
def test_timezone_setting_applies_to_local_times(tmp_path, settings_class):
    path = write_csv(tmp_path, build_interval_csv("Time,kWh", "{start:%F %R},{kwh}"))
    assert_intervals(read_and_compare_with_stream(path, settings_class(timezone=INTERVAL_ZONE.key)))


def test_timezone_option_overrides_the_timezone_setting(tmp_path):
    path = write_csv(tmp_path, build_interval_csv("Time,kWh", "{start:%F %R},{kwh}"))
    options = ReadOptions(timezone=INTERVAL_ZONE.key)
    assert_intervals(read_readings(path, options, MeterSettings(timezone="Asia/Seoul")).table)


def test_interval_stamp_setting_shifts_timestamps_whose_position_the_file_states(tmp_path):
    content = build_interval_csv(
        "Consumption (kwh), Estimated Cost Inc. Tax (p), Start, End", "{kwh}, 12.5, {start:%FT%T%z}, {end:%FT%T%z}"
    )
    path = write_csv(tmp_path, content)
    settings = MeterSettings(interval_stamp="end")
    expected_ends_ms = to_epoch_ms(list_interval_starts(AUTUMN_START + HALF_HOUR))
    table, fraction_read = next(stream_readings(path, ReadOptions(), settings).chunks)
    assert table["time_ms"].to_list() == expected_ends_ms
    assert fraction_read == 1
    assert read_and_compare_with_stream(path, settings)["time_ms"].to_list() == expected_ends_ms


def test_max_gap_setting_determines_whether_power_is_an_interval_mean(tmp_path):
    path = write_csv(tmp_path, build_interval_csv("timestamp,power_w", "{utc:%FT%TZ},{w}"))
    assert_intervals(read_and_compare_with_stream(path, MeterSettings()))
    table = read_and_compare_with_stream(path, MeterSettings(max_gap_s=HALF_HOUR.total_seconds()))
    assert table["watts"].to_list() == approx([kwh * 2000 for kwh in IMPORT_KWH])
    assert table["energy_kwh"].count() == 0


@pytest.mark.parametrize(("grace_s", "expected_sorted"), [(0, True), (5.0, True), (60, False)])
def test_number_passed_as_settings_is_the_grace_period(tmp_path, grace_s, expected_sorted):
    # The last row of every group of four is 10 s behind the stream time.
    offsets_s = [40 * group_index + offset_s for group_index in range(10) for offset_s in (0, 20, 30, 10)]
    lines = [f"{1773493200 + offset_s},100" for offset_s in offsets_s]
    path = write_csv(tmp_path, "\n".join(["timestamp,power_w", *lines]))
    table = read_readings(path, ReadOptions(), grace_s).table
    assert table["time_ms"].is_sorted() == expected_sorted
    assert table.equals(read_readings(path, settings=MeterSettings(grace_s=grace_s)).table)


def test_string_path_is_read_with_default_options_and_settings(tmp_path):
    assert get_power_rows(read_readings(str(write_csv(tmp_path, build_power_csv())))) == EXPECTED_POWER_ROWS


HOURLY_STARTS = list_interval_starts(datetime(2025, 10, 1, tzinfo=INTERVAL_ZONE), 700, timedelta(hours=1))
MULTI_CHUNK_FILES = {
    "late evidence of the date order and decimal mark": "meter;time;power_w\n"
    + "".join(
        f"{meter_id};{time.astimezone(INTERVAL_ZONE):%d/%m/%Y %R};{'1,234' if index < 400 else '1,5'}\n"
        for index, time in enumerate(HOURLY_STARTS)
        for meter_id in "ab"
    ),
    "channels in rows, newest first": build_interval_csv(
        "MPRN,Meter Serial Number,Read Value,Read Type,Read Date and End Time",
        "100,7,{kw},Active Import Interval (kW),{end:%d-%m-%Y %R}",
        "100,7,{export_kw},Active Export Interval (kW),{end:%d-%m-%Y %R}",
        newest_first=True,
    ),
    "registers in rows": build_interval_csv(
        "entity_id,state,last_changed",
        "import_t1,{register_kwh},{utc:%FT%TZ}",
        "import_t2,{register_kwh},{utc:%FT%R}:05Z",
    ),
}


@pytest.mark.parametrize("content", MULTI_CHUNK_FILES.values(), ids=MULTI_CHUNK_FILES)
def test_result_is_independent_of_chunk_size_and_spilling(tmp_path, monkeypatch, content):
    path = write_csv(tmp_path, content)
    options = ReadOptions(timezone=INTERVAL_ZONE.key)
    expected_readings = read_readings(path, options)
    monkeypatch.setattr(spool, "_MAX_MEMORY_BYTES", 0)
    stream = stream_readings(path, options, MeterSettings(), chunk_rows=97)
    tables, fractions_read = zip(*stream.chunks, strict=True)
    assert pl.concat(tables).equals(expected_readings.table)
    assert stream.diagnostics == expected_readings.diagnostics
    assert 0 < fractions_read[0] < fractions_read[1] <= fractions_read[-1] == 1
