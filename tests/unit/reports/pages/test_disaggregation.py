"""The report of `disaggregate`, opened in Chromium."""

from datetime import timedelta

import polars as pl
import pytest

from tests.helpers.factories import START_TIME
from tests.helpers.report_pages import (
    FORMULA_NAME,
    MARKUP_NAME,
    build_power_table,
    build_zero_power_table,
    disaggregate_to_report,
    find_section,
    read_table_rows,
    read_tooltip,
)
from wattsift.reports.pages import result_scans


def test_meter_ids_with_markup_or_formulas_are_shown_as_text_with_their_timelines(open_report, kettle_report_path):
    page = open_report(kettle_report_path)
    assert page.locator("h1").inner_text() == MARKUP_NAME
    assert [row[0] for row in read_table_rows(find_section(page, "Meters"))] == [MARKUP_NAME, FORMULA_NAME]
    assert {row[1] for row in read_table_rows(find_section(page, "Alerts"))} == {MARKUP_NAME, FORMULA_NAME}
    row_counts = [(row[0].strip(), row[1].strip()) for row in read_table_rows(find_section(page, "Data quality"))]
    assert ("rejected", "1") in row_counts

    for meter_id, has_gap in ((MARKUP_NAME, False), (FORMULA_NAME, True)):
        page.get_by_label("Meter").select_option(label=meter_id)
        timeline = find_section(page, "Appliances over time")
        assert "kettle\n2," in read_tooltip(timeline, 1290 / 7200)
        assert ("no data" in read_tooltip(timeline, 4500 / 7200)) == has_gap
        assert timeline.locator(".marker").get_attribute("d")


def test_interval_report_shows_export_and_cost_and_its_totals_cover_all_meters(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr(result_scans, "MAX_TIMELINE_POINTS", 200)
    monkeypatch.setattr(result_scans, "_CSV_BLOCK_BYTES", 20_000)
    start_time = START_TIME.replace(month=3, day=7)  # In Havana, daylight saving time skips 00:00 on 8 March.
    readings = [
        {
            "meter_id": f"m{meter_number:02}",
            "timestamp": start_time + timedelta(minutes=30 * interval_index),
            "energy_kwh": 4.0 if interval_index == 49 else 0.1 * meter_number,
            "export_kwh": 0.25 if interval_index % 48 == 30 else 0.0,
        }
        for meter_number in range(1, 15)
        for interval_index in range(96)
    ]
    table = pl.DataFrame(readings)
    report_path = disaggregate_to_report(tmp_path, table, timezone="America/Havana", tariff={"price_per_kwh": 0.5})
    page = open_report(report_path)

    import_kwh = table["energy_kwh"].sum()
    expected_tiles = [f"{import_kwh:,.0f} kWh", "7.00 kWh", f"{import_kwh / 2:.2f}"]
    assert page.locator(".tile b").all_inner_texts()[:3] == expected_tiles
    assert page.locator("option").all_inner_texts() == [f"m{meter_number:02}" for meter_number in range(14, 2, -1)]
    assert "The 12 with the highest consumption, of 14." in page.locator(".view-selector").inner_text()
    timeline = find_section(page, "Power over time")
    assert "total\n8,000 W" in read_tooltip(timeline, 49.5 / 96)
    assert "export\n-500 W" in read_tooltip(timeline, 30.5 / 96)
    assert "8 Mar 2026" in read_tooltip(find_section(page, "Energy by day, all meters"), 0.9)


def test_downsampled_timeline_still_shows_export(open_report, tmp_path, monkeypatch):
    monkeypatch.setattr(result_scans, "MAX_TIMELINE_POINTS", 48)
    table = build_power_table(("m", 6 * index, -1200 if 100 <= index < 200 else 300) for index in range(600))
    page = open_report(disaggregate_to_report(tmp_path, table))
    assert page.locator(".tile", has_text="exported").locator("b").inner_text() == "0.20 kWh"
    assert find_section(page, "Appliances over time").locator("path.colour-export").get_attribute("d")


@pytest.mark.parametrize("reading_count", [1, 600])
def test_meter_with_zero_power_has_no_alerts_and_no_appliance_tracks(open_report, tmp_path, reading_count):
    page = open_report(disaggregate_to_report(tmp_path, build_zero_power_table(reading_count)))
    assert "No alert was raised." in find_section(page, "Alerts").inner_text()
    assert page.locator("text.track-name").count() == 0
