"""Times of day, interval ends and period numbers are converted to interval start times."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.helpers.reading_files import (
    IMPORT_KWH,
    INTERVAL_ZONE,
    WINTER_START,
    assert_intervals,
    build_interval_csv,
    list_interval_starts,
    read_content,
)
from wattsift.schemas.errors import WattsiftError


def build_wide_csv(interval_headers):
    """Return CSV text of three days from WINTER_START, with columns for the 48 `interval_headers` and a total."""
    lines = ["Use in kWh", ",".join(["Date", *interval_headers, "Total"])]
    for day_index in range(3):
        day_kwh = IMPORT_KWH[48 * day_index : 48 * (day_index + 1)]
        lines.append(",".join([f"2025-12-0{day_index + 1}", *map(str, day_kwh), "9"]))
    return "\n".join(lines)


WINTER_LAYOUTS = {
    "24:00": build_interval_csv(
        "Date,Time,kWh", "{start:%d/%m/%Y},{end_with_24},{kwh}", first_start=WINTER_START, count=144
    ),
    "wide with starts": build_wide_csv(
        f"{start:%I:%M %p}" for start in list_interval_starts(datetime(2025, 1, 1, tzinfo=UTC), 48)
    ),
    "wide with ends": build_wide_csv(f"{number // 2}:{number % 2 * 30:02}" for number in range(1, 49)),
    "wide with numbers": build_wide_csv(f"hh_{index}" for index in range(48)),
}


@pytest.mark.parametrize("layout", WINTER_LAYOUTS)
def test_times_of_day_are_combined_with_their_dates(tmp_path, layout):
    readings = read_content(tmp_path, WINTER_LAYOUTS[layout], timezone=INTERVAL_ZONE.key)
    assert_intervals(readings.table, WINTER_START, count=144)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize(
    ("header", "row_template"),
    [("Start,kWh", "{start:%F %R},{kwh}"), ("End,kWh", "{end:%F %R},{kwh}"), ("Time,kWh", "{start:%Y%m%d%H},{kwh}")],
)
def test_hourly_rows_keep_both_folds_of_the_ambiguous_hour(tmp_path, header, row_template, newest_first):
    step = timedelta(hours=1)
    content = build_interval_csv(header, row_template, step=step, newest_first=newest_first)
    assert_intervals(read_content(tmp_path, content, timezone=INTERVAL_ZONE.key).table, step=step)


@pytest.mark.parametrize("is_wide", [False, True])
@pytest.mark.parametrize(("month", "first_day", "transition_day_periods"), [(3, 29, 46), (10, 25, 50)])
def test_settlement_periods_count_from_midnight_in_london(tmp_path, is_wide, month, first_day, transition_day_periods):
    remaining_kwh = iter(IMPORT_KWH)
    kwh_by_date = {
        f"{day}/{month:02}/2025": [next(remaining_kwh) for _ in range(period_count)]
        for day, period_count in enumerate([48, transition_day_periods, 48], first_day)
    }
    if is_wide:
        lines = ["Use in kWh", ",".join(["Date", *(f"HH{period_number}" for period_number in range(1, 51))])]
        lines += [",".join([date, *map(str, day_kwh)]) for date, day_kwh in kwh_by_date.items()]
    else:
        lines = ["Settlement Date,Settlement Period,kWh"]
        for date, day_kwh in kwh_by_date.items():
            lines += [f"{date},{period_number},{energy_kwh}" for period_number, energy_kwh in enumerate(day_kwh, 1)]
    first_start = datetime(2025, month, first_day, tzinfo=ZoneInfo("Europe/London"))
    assert_intervals(read_content(tmp_path, "\n".join(lines)).table, first_start, count=96 + transition_day_periods)


def test_more_periods_than_the_day_has_require_the_timezone_option(tmp_path):
    lines = [
        f"2025-03-30,{period_number},{energy_kwh}\n" for period_number, energy_kwh in enumerate(IMPORT_KWH[:48], 1)
    ]
    content = "".join(["Date,Settlement Period,kWh\n", *lines])
    with pytest.raises(WattsiftError, match="--timezone"):
        read_content(tmp_path, content)
    assert_intervals(read_content(tmp_path, content, timezone="UTC").table, datetime(2025, 3, 30, tzinfo=UTC), count=48)
