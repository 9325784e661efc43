"""Parquet files, workbooks and JSON Lines are read like delimited text."""

import json
from datetime import timedelta

import polars as pl
import pytest

from tests.helpers.reading_files import (
    EXPECTED_POWER_ROWS,
    IMPORT_KWH,
    INTERVAL_ZONE,
    POWER_TIMES,
    POWER_WATTS,
    assert_intervals,
    get_power_rows,
    list_interval_starts,
    read_content,
)
from wattsift.readers.readings import read_readings
from wattsift.readers.rows import ReadOptions
from wattsift.readers.tabular.table import LINE_COLUMN, read_cells


@pytest.mark.parametrize("timezone", [None, "UTC", "Asia/Seoul"])
def test_parquet_file_produces_the_same_readings(tmp_path, timezone):
    timestamps = pl.Series(POWER_TIMES)
    timestamps = timestamps.dt.convert_time_zone(timezone) if timezone else timestamps.dt.replace_time_zone(None)
    unrelated_columns = {"age": timedelta(days=1), "raw": b"\xff"}
    path = tmp_path / "readings.parquet"
    pl.DataFrame(
        {"meter_id": "007", "timestamp": timestamps, "power_w": POWER_WATTS} | unrelated_columns
    ).write_parquet(path)
    assert get_power_rows(read_readings(path)) == EXPECTED_POWER_ROWS


def test_workbook_produces_its_first_visible_sheet_of_readings_with_a_diagnostic(tmp_path):
    import xlsxwriter

    path = tmp_path / "home.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        workbook.add_worksheet("About").write(1, 0, "My use")
        date_format = workbook.add_format({"num_format": "dd/mm/yyyy"})
        time_format = workbook.add_format({"num_format": "hh:mm"})
        for sheet in map(workbook.add_worksheet, ("Copy", "2025")):
            sheet.write_row(2, 0, ["Date", "Time", "Usage (kWh)"])
            for row_index, (start_time, energy_kwh) in enumerate(
                zip(list_interval_starts(), IMPORT_KWH, strict=True), 3
            ):
                local_start = start_time.astimezone(INTERVAL_ZONE)
                sheet.write_datetime(row_index, 0, local_start.date(), date_format)
                sheet.write_datetime(row_index, 1, local_start.time(), time_format)
                sheet.write(row_index, 2, energy_kwh)
        workbook.get_worksheet_by_name("Copy").hide()

    readings = read_readings(path, ReadOptions(timezone=INTERVAL_ZONE.key))
    assert_intervals(readings.table)
    assert "Only the sheet '2025' was read, though 'Copy'" in readings.diagnostics[0]
    sheet_name, cells = read_cells(path, None, [])[0]
    assert sheet_name == "About"
    assert cells.select(LINE_COLUMN, "0").rows() == [(2, "My use")]


def test_malformed_json_line_becomes_a_null_row(tmp_path):
    def read_watts(lines):
        return read_content(tmp_path, "\n".join(lines), timezone=INTERVAL_ZONE.key).table["watts"].to_list()

    lines = [json.dumps({"timestamp": 1773493200 + second, "power_w": 100, "o'k": 1}) for second in range(3)]
    assert read_watts(["// export", *lines]) == [None, 100, 100, 100]
    assert read_watts([*lines, '{"timesta', lines[0]]) == [100, 100, 100, None, 100]
