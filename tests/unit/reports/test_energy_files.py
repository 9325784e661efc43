"""`energy.csv` and `energy_daily.csv` contain all the energy of a readings file exactly once."""

import json
from itertools import pairwise

import numpy as np
import polars as pl
import pytest

from tests.helpers.energy_records import (
    DAY_S,
    HOUR_S,
    get_latest_revisions,
    make_forget_record,
    make_interval_record,
    make_register_record,
    process_records,
    sum_energy,
)
from tests.helpers.factories import format_timestamp, make_record, run_cli, simulate_day_readings, to_elapsed_seconds
from wattsift.api import result_tables
from wattsift.processors.meter.file_rules import source_overlap
from wattsift.processors.meter.settings import MeterSettings
from wattsift.readers.readings import read_readings
from wattsift.readers.rows import ReadOptions
from wattsift.reports.disaggregation import disaggregate
from wattsift.streams.publish import encode_readings

QUARTER_HOUR_S = 900
MINUTES_PER_DAY = 1440
ENERGY_FILE_NAMES = ("energy.csv", "energy_daily.csv")


def make_constant_power_records(start_hour, end_hour):
    """Return a reading of 1 kW for every minute from `start_hour` to `end_hour`, inclusive."""
    return [make_record("m", time_s, 1000.0) for time_s in range(start_hour * HOUR_S, end_hour * HOUR_S + 1, 60)]


def make_constant_interval_records(end_hour):
    """Return the quarter-hourly energy of a 1 kW load from hour 0 to `end_hour`."""
    return [make_interval_record(start_s, 0.25) for start_s in range(0, end_hour * HOUR_S, QUARTER_HOUR_S)]


def write_records_csv(directory, records):
    """Write the fields of `records` as the columns of a CSV file in `directory`, and return the file path."""
    path = directory / "m.csv"
    pl.DataFrame([json.loads(value) for _, value in records], infer_schema_length=None).write_csv(path)
    return path


def write_csv_lines(directory, header, lines):
    """Write `header` and `lines` to `in.csv` in `directory`, and return the file path."""
    path = directory / "in.csv"
    path.write_text("\n".join([header, *lines]))
    return path


def read_readings_table(path):
    return read_readings(path, ReadOptions(), grace_s=30).table


MIXED_SOURCE_RECORDS = {
    "partial overlap within a day": make_constant_interval_records(38) + make_constant_power_records(34, 72),
    "power within the intervals": make_constant_interval_records(72) + make_constant_power_records(20, 48),
    "power after the intervals": make_constant_interval_records(36) + make_constant_power_records(36, 72),
    "register intervals across midnight": [
        *(make_register_record(hour * HOUR_S, 100.0 + hour) for hour in (0, 12, 36, 60, 72)),
        *make_constant_power_records(24, 72),
    ],
}
"""The records of a 1 kW load for 72 hours, by test id."""


@pytest.mark.parametrize("records", MIXED_SOURCE_RECORDS.values(), ids=MIXED_SOURCE_RECORDS)
def test_the_power_and_intervals_of_one_meter_are_counted_once(tmp_path, records):
    disaggregate(write_records_csv(tmp_path, records), tmp_path, settings=MeterSettings(tariff={"price_per_kwh": 2}))
    for file_name in ENERGY_FILE_NAMES:
        energy_table = pl.read_csv(tmp_path / file_name, infer_schema_length=None)
        assert energy_table["energy_kwh"].sum() == pytest.approx(72)
        assert energy_table["cost"].sum() == pytest.approx(144)


def test_an_interval_keeps_the_energy_that_overlapping_power_does_not_cover(tmp_path):
    daily_intervals = [
        make_interval_record(DAY_S * day_index, import_kwh, export_kwh=2.0, interval_s=DAY_S)
        for day_index, import_kwh in enumerate([15.0, 40.0, 3.0])
    ]
    disaggregate(write_records_csv(tmp_path, daily_intervals + make_constant_power_records(10, 54)), tmp_path)

    daily_table = pl.read_csv(tmp_path / "energy_daily.csv")
    daily_totals = daily_table.group_by("date", maintain_order=True).agg(pl.sum("energy_kwh", "export_kwh"))
    assert daily_totals.drop("date").rows() == [(15, 2), (24, 0), (6, 2)]


def test_a_month_long_interval_is_rejected_in_a_file_and_on_a_topic(tmp_path):
    records = [
        make_interval_record(0, 300.0, interval_s=30 * DAY_S),
        make_interval_record(30 * DAY_S, 10.0, interval_s=DAY_S),
    ]

    summary = disaggregate(write_records_csv(tmp_path, records), tmp_path)

    assert summary.counts["rejected"] == 1
    assert '2,malformed,"The interval is over 25 hours' in (tmp_path / "refused.csv").read_text()
    assert pl.read_csv(tmp_path / "energy.csv")["energy_kwh"].sum() == 10
    assert sum_energy(get_latest_revisions(process_records(records))) == 10


def generate_minute_ranges(rng, length_choices, end_minute):
    """Return the start and end minutes of consecutive random ranges before `end_minute`, with about 40% omitted."""
    boundaries = rng.integers(600) + rng.choice(length_choices, 400).cumsum()
    return [
        (start_minute, stop_minute)
        for start_minute, stop_minute in pairwise(boundaries[boundaries < end_minute].tolist())
        if rng.random() < 0.6
    ]


def generate_mixed_source_lines(rng):
    """Return CSV lines in which 16 meters report a 1,200 W load as random, overlapping ranges of power and intervals.

    Also return the set of minutes that either source covers, by meter id. The energy of a minute is 1/50 kWh.
    """
    lines = []
    covered_minutes_by_meter = {}
    for meter_index in range(16):
        meter_id = f"m{meter_index}"
        power_ranges = generate_minute_ranges(rng, [31, 47, 200, 613], 4 * MINUTES_PER_DAY)
        interval_lengths = rng.choice([15, 20, 60, 427, 1440, 1500], 2)
        interval_ranges = generate_minute_ranges(rng, interval_lengths, 5 * MINUTES_PER_DAY)
        # Two of the meters have only one source.
        if meter_id == "m3":
            power_ranges = []
        if meter_id == "m5":
            interval_ranges = []

        for minute in sorted(
            {minute for start_minute, end_minute in power_ranges for minute in range(start_minute, end_minute + 1)}
        ):
            lines.append(f"{meter_id},{format_timestamp(60 * minute)},1200,,")
        for start_minute, end_minute in interval_ranges:
            lines.append(
                f"{meter_id},{format_timestamp(60 * start_minute)},,"
                f"{(end_minute - start_minute) / 50},{60 * (end_minute - start_minute)}"
            )
        covered_minutes_by_meter[meter_id] = {
            minute
            for start_minute, end_minute in power_ranges + interval_ranges
            for minute in range(start_minute, end_minute)
        }
    return lines, covered_minutes_by_meter


def sum_appliances_by_period(energy_table):
    return energy_table.group_by("meter_id", "start", "end").agg(pl.sum("energy_kwh", "cost"), pl.max("covered_s"))


@pytest.mark.parametrize(("timezone", "seed"), [("UTC", 3), ("Asia/Kathmandu", 14)])
def test_random_ranges_of_power_and_intervals_are_counted_once(tmp_path, monkeypatch, timezone, seed):
    # These low limits make even a small file span several chunks.
    monkeypatch.setattr(result_tables, "_ENERGY_ROWS_PER_PART", 100)
    monkeypatch.setattr(source_overlap, "_DAYS_PER_GROUP", 30)
    lines, covered_minutes_by_meter = generate_mixed_source_lines(np.random.default_rng(seed))
    path = write_csv_lines(tmp_path, "meter_id,timestamp,power_w,energy_kwh,interval_s", lines)

    disaggregate(path, tmp_path, settings=MeterSettings(timezone=timezone, tariff={"price_per_kwh": 2}))

    expected_kwh_by_meter = {
        meter_id: len(covered_minutes) / 50
        for meter_id, covered_minutes in covered_minutes_by_meter.items()
        if covered_minutes
    }
    for file_name in ENERGY_FILE_NAMES:
        energy_table = pl.read_csv(tmp_path / file_name, infer_schema_length=None)
        assert not energy_table.select("meter_id", "start", "end", "appliance").is_duplicated().any()
        kwh_by_meter = dict(energy_table.group_by("meter_id").agg(pl.sum("energy_kwh")).rows())
        assert kwh_by_meter == pytest.approx(expected_kwh_by_meter, abs=1e-3)
        period_totals = sum_appliances_by_period(energy_table)
        period_kwh = period_totals["energy_kwh"].to_numpy()
        assert period_kwh == pytest.approx(period_totals["covered_s"].to_numpy() / 60 / 50, abs=1e-4)
        assert period_totals["cost"].to_numpy() == pytest.approx(period_kwh * 2, abs=1e-4)

    daily_totals = sum_appliances_by_period(pl.read_csv(tmp_path / "energy_daily.csv", infer_schema_length=None))
    for meter_id, start_time, end_time, day_kwh in daily_totals.select("meter_id", "start", "end", "energy_kwh").rows():
        day_minutes = range(int(to_elapsed_seconds(start_time)) // 60, int(to_elapsed_seconds(end_time)) // 60)
        covered_minute_count = len(covered_minutes_by_meter[meter_id].intersection(day_minutes))
        assert day_kwh == pytest.approx(covered_minute_count / 50, abs=1e-4)


def test_export_only_intervals_keep_their_length_in_a_file_with_power(tmp_path):
    export_intervals = [make_interval_record(QUARTER_HOUR_S * index, None, export_kwh=0.5) for index in range(8, 12)]
    records = make_constant_interval_records(2) + export_intervals + make_constant_power_records(0, 3)

    readings_table = read_readings_table(write_records_csv(tmp_path, records))

    assert readings_table["export_kwh"].sum() == 2
    assert readings_table["watts"].min() == 1000


def test_packed_intervals_keep_their_start_times_in_a_file_with_power(tmp_path):
    second_start_s = HOUR_S + QUARTER_HOUR_S
    records = [
        make_interval_record(0, 0.25, interval_s=QUARTER_HOUR_S),
        *make_constant_power_records(0, 1),
        make_interval_record(second_start_s, 0.25, interval_s=QUARTER_HOUR_S),
    ]
    readings_table = read_readings_table(write_records_csv(tmp_path, records))

    energy_records = get_latest_revisions(process_records(encode_readings(readings_table, pack=100)))

    interval_records = [record for record in energy_records if record["source"] == "intervals"]
    assert [to_elapsed_seconds(record["start"]) for record in interval_records] == [0, second_start_s]


@pytest.mark.parametrize("readings_per_record", [1, 50])
def test_a_file_of_mixed_cadences_produces_the_same_energy_as_a_topic(tmp_path, readings_per_record):
    # The meter "slow" has a missing interval, and the meter "energy" has a duplicate interval.
    slow_power_by_index_w = {index: 400 + index for index in range(96) if index != 40}
    lines = [f"=fast,{format_timestamp(time_s)},{power_w}," for _, time_s, power_w in simulate_day_readings(3)]
    for index, power_w in slow_power_by_index_w.items():
        lines.append(f"slow,{format_timestamp(QUARTER_HOUR_S * index)},{power_w},")
    for index in (*range(48), 7):
        lines.append(f"energy,{format_timestamp(1800 * index)},,{0.2 + index % 5}")
    path = write_csv_lines(tmp_path, "meter_id,timestamp,power_w,energy_kwh", lines)

    disaggregate(path, tmp_path)
    topic_records = encode_readings(read_readings_table(path), readings_per_record)
    forget_records = [make_forget_record(meter_id) for meter_id in ("=fast", "slow", "energy")]
    topic_output = process_records(topic_records + forget_records)

    for file_name, period in (("energy.csv", "interval"), ("energy_daily.csv", "day")):
        # In a CSV file, a leading "=" is escaped so that a spreadsheet doesn't evaluate the meter id as a formula.
        expected_rows = {
            (record["meter_id"].replace("=", "'="), record["start"], record["end"], end_use, energy_kwh)
            for record in get_latest_revisions(topic_output, period)
            for end_use, energy_kwh in record["energy_kwh"].items()
        }
        energy_table = pl.read_csv(tmp_path / file_name).filter(pl.col("energy_kwh") > 0)
        assert set(energy_table.select("meter_id", "start", "end", "appliance", "energy_kwh").rows()) == expected_rows
    slow_meter_intervals = get_latest_revisions(topic_output)[-len(slow_power_by_index_w) :]
    assert sum_energy(slow_meter_intervals) == pytest.approx(sum(slow_power_by_index_w.values()) / 4000)


def test_an_infrequent_report_on_change_sensor_is_not_read_as_an_interval_meter(tmp_path):
    times_s = np.random.default_rng(0).integers(20, 1500, 200).cumsum().tolist()
    path = write_csv_lines(tmp_path, "timestamp,power_w", [f"{format_timestamp(time_s)},500" for time_s in times_s])
    assert read_readings_table(path)["energy_kwh"].count() == 0


def test_the_command_reads_a_register_in_local_time_and_applies_the_tariff(tmp_path):
    # The register increases by 1 kWh/h. Daylight saving time skips 01:00 on 29 March, which is local hour 25.
    local_hours = [hour_index for hour_index in range(49) if hour_index != 25]
    lines = [
        f"2026-03-{28 + local_hour // 24} {local_hour % 24:02}:00,{100 + elapsed_hours}"
        for elapsed_hours, local_hour in enumerate(local_hours)
    ]
    write_csv_lines(tmp_path, "timestamp,register_kwh", lines)
    (tmp_path / "wattsift.toml").write_text('timezone = "Europe/London"\ntariff = { price_per_kwh = 0.25 }')

    run_cli("disaggregate", "in.csv", "--out", "out", cwd=tmp_path)

    daily_totals = pl.read_csv(tmp_path / "out/energy_daily.csv").group_by("date").agg(pl.sum("energy_kwh", "cost"))
    assert sorted(daily_totals.rows()) == [("2026-03-28", 24, 6), ("2026-03-29", 23, 5.75)]


def compute_daily_energy_kwh(directory, column_name, timed_values, **settings):
    """Disaggregate a file of `timed_values`, pairs of elapsed seconds and a value, and return each day's energy."""
    lines = [f"{format_timestamp(time_s)},{value}" for time_s, value in timed_values]
    path = write_csv_lines(directory, f"timestamp,{column_name}", lines)
    output_directory = directory / "out [1]"  # the brackets must not be read as a glob pattern
    disaggregate(path, output_directory, settings=MeterSettings(**settings))
    daily_table = pl.read_csv(output_directory / "energy_daily.csv", glob=False)
    return daily_table.group_by("date").agg(pl.sum("energy_kwh")).sort("date")["energy_kwh"].to_list()


def test_a_late_correction_of_an_interval_with_an_end_timestamp_changes_only_its_day(tmp_path):
    intervals = [(HOUR_S * (hour_index + 1), 0.5 + hour_index % 2) for hour_index in range(72)]
    corrected_interval = (HOUR_S, 6.5)
    daily_kwh = compute_daily_energy_kwh(tmp_path, "energy_kwh", [*intervals, corrected_interval], interval_stamp="end")
    assert daily_kwh == pytest.approx([30, 24, 24])


def test_a_spurious_zero_a_small_decrease_and_a_rollover_of_a_register_add_no_energy(tmp_path):
    register_values_kwh = [99_990, 99_991, 0, 99_993, 99_992.999, 99_996, 99_999, 2, 5]
    timed_values = [(hour_index * HOUR_S, register_kwh) for hour_index, register_kwh in enumerate(register_values_kwh)]
    assert compute_daily_energy_kwh(tmp_path, "register_kwh", timed_values) == pytest.approx([15])
