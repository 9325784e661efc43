"""Reading Green Button XML."""

import re
from typing import NamedTuple
from xml.dom import minidom

import polars as pl
import pytest

from tests.helpers.format_files import DAY_S, HOUR_S, START_S, assert_rejected, read_format, write_text_file

SECONDS_FROM_START = pl.col("time_ms") // 1000 - START_S


class Series(NamedTuple):
    usage_point: int
    reading_type: dict
    readings: list
    """The (start_s, duration_s, value) tuple of each interval reading."""


def make_series(values, duration_s=HOUR_S, start_s=START_S, usage_point=1, **reading_type):
    """Return consecutive readings of `values`, which are forward Wh unless `reading_type` overrides the default."""
    readings = [(start_s + index * duration_s, duration_s, value) for index, value in enumerate(values)]
    return Series(usage_point, {"uom": 72, "flowDirection": 1} | reading_type, readings)


def format_entry(self_link, content, *related_links):
    links_xml = "".join(f'<link rel="related" href="{link}"/>' for link in related_links)
    return f'<entry><link rel="self" href="{self_link}"/>{links_xml}<content>{content}</content></entry>'


def write_feed(directory, *series_list, gas_usage_points=()):
    entries = []
    for usage_point in {series.usage_point for series in series_list}:
        service_kind = 1 if usage_point in gas_usage_points else 0
        service_xml = f"<e:ServiceCategory><e:kind>{service_kind}</e:kind></e:ServiceCategory>"
        entries.append(format_entry(f"/UsagePoint/{usage_point}", f"<e:UsagePoint>{service_xml}</e:UsagePoint>"))
    for index, series in enumerate(series_list):
        self_link = f"/UsagePoint/{series.usage_point}/MeterReading/{index}"
        fields_xml = "".join(f"<e:{name}>{value}</e:{name}>" for name, value in series.reading_type.items())
        readings_xml = "".join(
            f"<e:IntervalReading><e:timePeriod><e:duration>{duration_s}</e:duration><e:start>{start_s}</e:start>"
            f"</e:timePeriod><e:value>{value}</e:value></e:IntervalReading>"
            for start_s, duration_s, value in series.readings
        )
        entries.append(
            format_entry(f"{self_link}/IntervalBlock/1", f"<e:IntervalBlock>{readings_xml}</e:IntervalBlock>")
        )
        entries.append(format_entry(self_link, "<e:MeterReading/>", f"/ReadingType/{index}"))
        entries.append(format_entry(f"/ReadingType/{index}", f"<e:ReadingType>{fields_xml}</e:ReadingType>"))
    prolog = '\n<?xml version="1.0"?><feed xmlns="http://www.w3.org/2005/Atom" xmlns:e="http://naesb.org/espi">'
    return write_text_file(directory / "usage.txt", f"{prolog}{''.join(entries)}</feed>")


@pytest.mark.parametrize("sample_name", ["HourlyNineDaysBinnedDaily", "OneYearDailyBinnedMonthly"])
def test_every_reading_of_the_standard_sample_files_is_read(data_directory, sample_name):
    path = data_directory / f"native/green_button_xml/TestGBData{sample_name}.xml"
    table, _ = read_format(path)
    expected_rows = [
        tuple(int(reading.getElementsByTagName(tag)[0].firstChild.data) for tag in ("start", "duration", "value"))
        for reading in minidom.parse(str(path)).getElementsByTagName("IntervalReading")
    ]
    actual_table = table.select(pl.col("time_ms") // 1000, "interval_s", (pl.col("energy_kwh") * 1000).round())
    assert actual_table.rows() == expected_rows


def test_forward_net_reverse_and_demand_series_of_a_real_file_are_counted_once(data_directory):
    table, diagnostics = read_format(data_directory / "native/green_button_xml/united_power.xml")
    assert table.select("energy_kwh", "export_kwh").rows() == [(49.6, 11.0), (23.03, 29.52)]
    assert "1 of demand" in diagnostics
    assert "powerOfTenMultiplier" in diagnostics


@pytest.mark.parametrize(
    ("series_list", "row_count", "import_kwh", "export_kwh"),
    [
        ([make_series([5, 7], powerOfTenMultiplier=3)], 2, 12, 0),
        ([make_series([500, -200], flowDirection=4)], 2, 0.5, 0.2),
        ([make_series([500]), make_series([300], flowDirection=4)], 1, 0.5, 0.2),
        ([make_series([100] * 24), make_series([2400, 3000], DAY_S)], 25, 5.4, 0),
        ([make_series([100] * 12), make_series([2400], DAY_S)], 1, 2.4, 0),
        ([make_series([100] * 24), make_series([900], DAY_S, flowDirection=19)], 1, 2.4, 0.9),
        ([make_series([100, 200]), make_series([100, 200])], 2, 0.3, 0),
        ([make_series([100], tou=1), make_series([200], tou=2)], 1, 0.3, 0),
        ([make_series([100], phase=528), make_series([200], phase=272)], 1, 0.3, 0),
        ([make_series([100], flowDirection=8), make_series([200], flowDirection=10)], 1, 0.1, 0.2),
        ([make_series([100]), make_series([900], dataQualifier=16)], 1, 0.1, 0),
        ([make_series([4000] * 4, 900, uom=38)], 4, 4, 0),
        ([make_series([1000]), make_series([4000] * 4, 900, uom=38), make_series([9], uom=73)], 1, 1, 0),
        ([make_series([30_000], 30 * DAY_S)], 30, 30, 0),
        ([make_series([1000], DAY_S), make_series([2000], DAY_S, START_S + 23 * HOUR_S)], 2, 3, 0),
        ([make_series([300, 100, 400, 100, 200], accumulationBehaviour=1)], 5, 1.1, 0),
    ],
)
def test_each_kwh_is_counted_once(tmp_path, series_list, row_count, import_kwh, export_kwh):
    table, _ = read_format(write_feed(tmp_path, *series_list))
    assert len(table) == row_count
    assert table["energy_kwh"].sum() == pytest.approx(import_kwh)
    assert table["export_kwh"].sum() == pytest.approx(export_kwh)
    assert not table["register"].any()


def test_each_usage_point_is_a_meter_and_gas_is_skipped(tmp_path):
    register_series = make_series([5000, 6000], usage_point=2, accumulationBehaviour=1)
    gas_series = make_series([9], usage_point=3)
    path = write_feed(tmp_path, make_series([100]), register_series, gas_series, gas_usage_points=[3])
    table, diagnostics = read_format(path)
    assert table.select("meter_id", SECONDS_FROM_START, "energy_kwh", "register").rows() == [
        ("usage-1", 0, 0.1, False),
        ("usage-2", HOUR_S, 5, True),
        ("usage-2", 2 * HOUR_S, 6, True),
    ]
    assert "1 of gas" in diagnostics


def test_readings_without_a_time_period_are_consecutive_from_the_block_start(tmp_path):
    path = write_feed(tmp_path, make_series([1, 2], intervalLength=900))
    text = re.sub("<e:timePeriod>.*?</e:timePeriod>", "", path.read_text())
    assert_rejected(write_text_file(path, text), "no timePeriod")

    text = text.replace("<e:IntervalBlock>", f"<e:IntervalBlock><e:interval><e:start>{START_S}</e:start></e:interval>")
    table, _ = read_format(write_text_file(path, text))
    assert table.select(SECONDS_FROM_START, "interval_s", "energy_kwh").rows() == [(0, 900, 0.001), (900, 900, 0.002)]


def test_conflicting_or_unsupported_series_are_rejected(tmp_path):
    assert_rejected(write_feed(tmp_path, make_series([1]), make_series([2])), "two different readings")
    assert_rejected(write_feed(tmp_path, make_series([1]), make_series([2], start_s=START_S + 600)), "partly overlaps")
    assert_rejected(write_feed(tmp_path, make_series([1], uom=169)), "uom 169")
    net_register = make_series([90_000, 90_100, 89_900, 89_800, 90_050], flowDirection=4, accumulationBehaviour=1)
    assert_rejected(write_feed(tmp_path, net_register), "of a net register")


def test_ambiguous_links_and_invalid_xml_are_rejected(tmp_path):
    path = write_feed(tmp_path, make_series([1]), make_series([2], flowDirection=19))
    text = path.read_text()
    assert_rejected(write_text_file(path, re.sub('<link rel="related".*?>', "", text)), "don't identify which")
    assert_rejected(write_text_file(path, text[:-40]), "can't be read")
    assert_rejected(write_text_file(path, text.replace("<feed", '<!DOCTYPE feed [<!ENTITY a "b">]><feed')), "entities")
    assert_rejected(write_text_file(path, text.replace("<entry>", "<a>" * 40, 1)), "nests")
