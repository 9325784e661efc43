"""Timestamps in uncommon formats and in local time are parsed to UTC instants."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.helpers.reading_files import (
    EXPECTED_POWER_ROWS,
    build_power_csv,
    get_power_rows,
    list_interval_starts,
    read_content,
)
from wattsift.schemas.errors import WattsiftError


@pytest.mark.parametrize(
    "time_format",
    [
        "%B %dth %Y at %-I:%M p.m.",
        "%m/%d/%Y %-I:%M\u202f%p",
        "%d.%m.%Y klo %H.%M",
        "samedi %d mars %Y à %Hh%M",
        "%d. März %Y %H:%M Uhr",
        "%Y. %-m. %d. 오후 %-I:%M:%S",
        "%Y年%-m月%d日 %H時%M分",
        "%a %b %d %T UTC %Y",
        "%Y%m%dT%H%M%SZ",
        "%FT%T+00:00[Europe/London]",
        "%H:%M %d/%m/%Y",
        "%d%b%Y:%T",
    ],
)
def test_uncommon_timestamp_format_produces_the_same_readings(tmp_path, time_format):
    content = build_power_csv(row_template=f"007,{{time:{time_format}}},{{watts}}")
    assert get_power_rows(read_content(tmp_path, content)) == EXPECTED_POWER_ROWS


def test_ambiguous_zone_abbreviation_is_resolved_by_the_timezone_option(tmp_path):
    content = build_power_csv(row_template="007,{time:%F %T} CST,{watts}")
    with pytest.raises(WattsiftError, match=r"marked CST.*--timezone"):
        read_content(tmp_path, content)
    utc_time_ms = EXPECTED_POWER_ROWS[0][1]
    for timezone, offset_hours in (("America/Chicago", -6), ("Asia/Shanghai", 8)):
        table = read_content(tmp_path, content, timezone=timezone).table
        assert table["time_ms"][0] == utc_time_ms - offset_hours * 3_600_000


def test_local_times_are_read_in_the_given_timezone_with_a_diagnostic(tmp_path):
    content = build_power_csv(row_template="007,{berlin_time:%Y-%m-%d %H:%M},{watts}")
    readings = read_content(tmp_path, content, timezone="Europe/Berlin")
    assert get_power_rows(readings) == EXPECTED_POWER_ROWS
    assert "Europe/Berlin" in readings.diagnostics[0]


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(("date_fields", "hour_count"), [((2026, 3, 29), 23), ((2025, 10, 26), 25)])
def test_day_with_a_dst_transition_keeps_all_readings(tmp_path, date_fields, hour_count, newest_first):
    london_zone = ZoneInfo("Europe/London")
    times = list_interval_starts(datetime(*date_fields, tzinfo=london_zone), 60 * hour_count, timedelta(minutes=1))
    lines = [
        f"{meter_id},{time.astimezone(london_zone):%F %T},{watts}"
        for watts, time in enumerate(times)
        for meter_id in "ab"
    ]
    if newest_first:
        lines.reverse()
    readings = read_content(tmp_path, "\n".join(["meter_id,timestamp,power_w", *lines]), timezone=london_zone.key)
    expected_rows = [("b", time.timestamp() * 1000, watts) for watts, time in enumerate(times)]
    assert [row for row in get_power_rows(readings) if row[0] == "b"] == expected_rows


def test_unknown_timezone_raises_an_error_that_names_the_timezone(tmp_path):
    with pytest.raises(WattsiftError, match="--timezone 'localtime'"):
        read_content(tmp_path, build_power_csv(), timezone="localtime")
