"""Utilities' and vendors' table layouts are read without manual conversion."""

import csv
import gzip
from collections import Counter
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.helpers.reading_files import (
    EXPECTED_POWER_ROWS,
    INTERVAL_ZONE,
    assert_intervals,
    build_interval_csv,
    build_power_csv,
    get_power_rows,
    list_interval_starts,
    read_content,
    to_epoch_ms,
)
from wattsift.readers.readings import read_readings
from wattsift.reports.disaggregation import disaggregate
from wattsift.schemas.errors import WattsiftError
from wattsift.streams.publish import encode_readings

IMPORT_LAYOUTS = {
    "start and end, with cost": build_interval_csv(
        "Consumption (kwh), Estimated Cost Inc. Tax (p), Start, End", "{kwh}, 12.5, {start:%FT%T%z}, {end:%FT%T%z}"
    ),
    "a title, a column of units, inclusive ends": "Name,A. Person\nAccount Number,123\n\n"
    + build_interval_csv(
        "TYPE,DATE,START TIME,END TIME,USAGE,UNITS,COST,NOTES",
        "Electric usage,{start:%F},{start:%H:%M},{inclusive_end:%H:%M},{kwh},kWh,$0.12,",
    ),
    "a summary with its own header": "Identifiant PRM;Date de debut;Date de fin;Grandeur physique;Unite\n"
    "123;25/10/2025;28/10/2025;Energie active;W\n" + build_interval_csv("Horodate;Valeur", "{end:%FT%T%z};{w}"),
    "a tariff group": build_interval_csv(
        "LCLid,stdorToU,DateTime,KWH/hh (per half hour) ", "MAC2,Std,{start:%F %T}.0000000, {kwh} "
    ),
    "a total and its phases": build_interval_csv(
        "Time,L1 Wh,L2 Wh,Total Wh,Voltage L1 (V)", "{start:%F %R},1,2,{wh},230"
    ),
    "phases": build_interval_csv(
        "Time,Phase A (kWh),Phase B (kWh),Oven (kWh)", "{start:%F %R},{half_kwh},{half_kwh},0.1"
    ),
    "devices in rows": build_interval_csv(
        "DateTime,Device ID,Name,Device Type,Avg Wattage,kWh",
        "{start:%F %T},mains,Total Usage,,{w},{kwh}",
        "{start:%F %T},solar,Solar Production,,-5,-0.1",
        "{start:%F %T},8f3a,Fridge,Fridge,80,0.04",
    ),
    "camel case": build_interval_csv(
        "from,to,consumption,consumptionUnit,unitPrice", "{start:%FT%T%z},{end:%FT%T%z},{kwh},kWh,1.2"
    ),
    "German in CP1252": build_interval_csv(
        "Datum;Uhrzeit;Zählpunkt;Verbrauch (kWh)", "{start:%d.%m.%Y};{start:%R};DE1;{kwh_comma}"
    ).encode("cp1252"),
    "Korean in CP949": build_interval_csv("일시,사용량(kWh)", "{start:%Y.%m.%d %R},{kwh}").encode("cp949"),
    "unrecognized language": build_interval_csv("Aika;Kulutus kWh", "{start:%d.%m.%Y %R};{kwh_comma}"),
    "a zone in the header": build_interval_csv("Time (UTC),Energy (Wh)", "{utc:%F %R},{wh}"),
    "spreadsheet serial times": build_interval_csv("Date,kWh", "{serial_time},{kwh}"),
    "units in the cells": build_interval_csv("Time,Usage", "{start:%F %R},{wh} Wh"),
    "instantaneous power and energy": build_interval_csv("Time,Power (W),Energy (kWh)", "{start:%F %R},5,{kwh}"),
    "time ranges": build_interval_csv("Date,Time,kWh", "{start:%F},{start:%R} - {end:%R},{kwh}"),
    "time ranges in the date cell": build_interval_csv("Time,kWh", "{start:%F %R}-{end:%R},{kwh}"),
    "time ranges with both dates": build_interval_csv("Time,kWh", "{start:%d.%m.%Y %R} - {end:%d.%m.%Y %R},{kwh}"),
    "times of day without a colon": build_interval_csv("Date,Time,Use (K Wh)", "{start:%F},{start:%H%M},{kwh}"),
    "spreadsheet serial dates and times of day": build_interval_csv("Date,Time,kWh", "{serial_date},{start:%R},{kwh}"),
    "numbered half-hours": build_interval_csv("Date,Period,kWh", "{start:%F},{period},{kwh}"),
    "gzip": gzip.compress(build_interval_csv("timestamp,energy_kwh", "{utc:%FT%TZ},{kwh}").encode()),
    "JSON Lines": build_interval_csv("", '{{"time": "{utc:%FT%TZ}", "energy_wh": {wh}, "tags": [1]}}').lstrip(),
}
IMPORT_AND_EXPORT_LAYOUTS = {
    "columns": build_interval_csv(
        "Date,Start Time,IMPORT (kWh),EXPORT (kWh),Net (kWh)",
        "{start:%m/%d/%Y},{start:%I:%M %p},{kwh},{export_kwh},{net_kwh}",
    ),
    "mean power at ends, newest first": build_interval_csv(
        "MPRN,Meter Serial Number,Read Value,Read Type,Read Date and End Time",
        "100,7,{kw},Active Import Interval (kW),{end:%d-%m-%Y %R}",
        "100,7,{export_kw},Active Export Interval (kW),{end:%d-%m-%Y %R}",
        newest_first=True,
    ),
    "a row for each register": build_interval_csv(
        "Van (datum);Van (tijdstip);Tot (datum);Tot (tijdstip);EAN-code;Meter;Register;Volume;Eenheid;Validatiestatus",
        '{start:%d-%m-%Y;%T};{end:%d-%m-%Y;%T};="5414";1SAG;Afname {tariff};{kwh_comma};kWh;Uitgelezen',
        '{start:%d-%m-%Y;%T};{end:%d-%m-%Y;%T};="5414";1SAG;Injectie {tariff};{export_comma};kWh;Geen verbruik',
    ),
    "a direction column": build_interval_csv(
        "ESIID,USAGE_DATE,REVISION_DATE,USAGE_START_TIME,USAGE_KWH,ESTIMATED_ACTUAL,CONSUMPTION_SURPLUSGENERATION",
        "10,{start:%m/%d/%Y},11/01/2025 07:10:00,{start:%R},{kwh},A,Consumption",
        "10,{start:%m/%d/%Y},11/01/2025 07:10:00,{start:%R},{export_kwh},A,Surplus Generation",
    ),
    "with generation columns": build_interval_csv(
        "Date/Time,Energy Produced (kWh),Energy Consumed (kWh),Exported to Grid (kWh),Imported from Grid (kWh)",
        "{start:%F %R},3,4,{export_kwh},{kwh}",
    ),
}
LAYOUTS = IMPORT_LAYOUTS | IMPORT_AND_EXPORT_LAYOUTS


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_produces_its_intervals_across_a_dst_transition(tmp_path, layout):
    readings = read_content(tmp_path, LAYOUTS[layout], timezone=INTERVAL_ZONE.key)
    assert_intervals(readings.table, has_export=layout in IMPORT_AND_EXPORT_LAYOUTS)


def test_blank_import_with_an_export_is_zero_and_invalid_import_is_null(tmp_path):
    lines = [f"2026-01-05 1{hour}:00,{cell},0.5\n" for hour, cell in enumerate(["2", "", "#N/A", "1"])]
    readings = read_content(tmp_path, "".join(["Time,Import kWh,Export kWh\n", *lines]), timezone=INTERVAL_ZONE.key)
    assert readings.table["energy_kwh"].to_list() == [2, 0, None, 1]


def test_meter_id_defaults_to_the_file_stem_despite_a_low_cardinality_column(tmp_path):
    lines = [f"2026-03-14T13:{minute:02}:00Z,150,{230 + minute % 2}" for minute in range(20)]
    readings = read_content(tmp_path, "\n".join(["timestamp,power_w,voltage", *lines]))
    assert readings.table["meter_id"].unique().to_list() == ["home [1]"]


def test_repeated_header_and_footer_do_not_start_another_table(tmp_path):
    lines = build_power_csv().splitlines()
    readings = read_content(tmp_path, "\n".join([*lines[:3], lines[0], *lines[3:], "Dear customer,from now on,save"]))
    assert readings.table.select("meter_id", "time_ms", "watts").drop_nulls().rows() == EXPECTED_POWER_ROWS


def test_directory_without_tables_raises_an_error_that_names_the_other_formats(tmp_path):
    (tmp_path / "usage.xml").touch()
    with pytest.raises(WattsiftError, match="Green Button"):
        read_readings(tmp_path)


def test_apparent_power_is_accepted_with_a_diagnostic(tmp_path):
    readings = read_content(tmp_path, build_power_csv("meter_id,timestamp,apparent_power_va"))
    assert get_power_rows(readings) == EXPECTED_POWER_ROWS
    assert "apparent power" in readings.diagnostics[0]


def test_apparent_power_is_the_fallback_for_each_row_without_active_power(tmp_path):
    content = build_power_csv("meter_id,timestamp,power_w,apparent_power_va") + "b,2026-03-14T13:00:00Z,,170\n"
    table = read_content(tmp_path, content).table
    assert table.select("watts", "apparent").rows()[-2:] == [(0, False), (170, True)]
    records = encode_readings(table)
    assert b'"apparent_power_va":170' in records[-1][1]
    assert b'"power_w":0' in records[-2][1]


def read_data_rows(path):
    with path.open() as file:
        return list(csv.reader(file))[1:]


@pytest.mark.parametrize(
    ("resolution", "first_start", "step_s"),
    [("1MIN", datetime(2026, 3, 4, 20, tzinfo=UTC), 60), ("1SEC", datetime(2026, 3, 11, 17, 20, 10, tzinfo=UTC), 1)],
)
def test_emporia_file_produces_the_sum_of_its_mains(data_directory, resolution, first_start, step_s):
    path = data_directory / f"native/emporia_csv/export-{resolution}.csv"
    rows = read_data_rows(path)
    table = read_readings(path).table
    assert table["watts"].to_list() == approx([1000 * (float(row[1]) + float(row[2])) for row in rows])
    expected_times = list_interval_starts(first_start, len(rows), timedelta(seconds=step_s))
    assert table["time_ms"].to_list() == to_epoch_ms(expected_times)


def test_refit_file_produces_its_aggregate(data_directory):
    path = data_directory / "native/refit_csv/House_2.csv"
    expected_rows = [(int(row[1]) * 1000, int(row[2])) for row in read_data_rows(path)]
    assert read_readings(path).table.select("time_ms", "watts").rows() == expected_rows


def test_shelly_directory_produces_the_sum_of_its_phases_in_time_order(data_directory):
    directory = data_directory / "native/shelly_em_csv"
    expected_kwh = Counter()
    for path in directory.iterdir():
        for timestamp, import_wh, _ in read_data_rows(path):
            time_ms = datetime.fromisoformat(timestamp + "Z").timestamp() * 1000
            expected_kwh[time_ms] += float(import_wh) / 1000
    readings = read_readings(directory)
    assert readings.table["time_ms"].to_list() == sorted(expected_kwh)
    assert np.allclose(readings.table["energy_kwh"], [expected_kwh[time_ms] for time_ms in sorted(expected_kwh)])
    assert any("lack a phase" in message for message in readings.diagnostics)


@pytest.mark.parametrize(
    ("directory_name", "import_indices", "export_indices"),
    [("homewizard_csv", [1, 2], [3, 4]), ("home_assistant_csv", [], [1])],
)
def test_total_energy_equals_the_increase_of_real_registers(
    data_directory, tmp_path, directory_name, import_indices, export_indices
):
    path = next((data_directory / "native" / directory_name).iterdir())
    rows = read_data_rows(path)

    def sum_increases(column_indices):
        return sum(float(rows[-1][index]) - float(rows[0][index]) for index in column_indices)

    disaggregate(path, tmp_path)
    total_kwh = pl.read_csv(tmp_path / "energy.csv").select(pl.sum("energy_kwh", "export_kwh")).row(0)
    assert list(total_kwh) == approx([sum_increases(import_indices), sum_increases(export_indices)], rel=1e-4)
