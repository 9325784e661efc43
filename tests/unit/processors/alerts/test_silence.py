"""A silent meter raises one alert, and many silent meters raise one outage."""

import pytest

from tests.helpers.alert_records import select_alert_fields, summarize_alerts
from tests.helpers.energy_records import DAY_S, HOUR_S, make_interval_record, process_records
from tests.helpers.factories import make_record, parse_output
from wattsift.schemas.topics import Topic


def make_fleet_records(duration_h, is_reporting, meter_count=20):
    """Return a reading every four minutes from each meter for which `is_reporting(meter_index, hour)` is true."""
    return [
        make_record(f"m{meter_index}", minute * 60, 100.0)
        for minute in range(0, duration_h * 60, 4)
        for meter_index in range(meter_count)
        if is_reporting(meter_index, minute / 60)
    ]


@pytest.mark.parametrize("meter_count", [2, 20])
def test_a_silent_meter_raises_an_alert_that_clears_when_it_reports_again(meter_count):
    records = make_fleet_records(8, lambda meter_index, hour: meter_index > 0 or not 1 < hour < 6, meter_count)
    output = process_records(records)
    assert select_alert_fields(output, "meter_id", "rule", "state") == [
        ("m0", "silent", "raised"),
        ("m0", "silent", "cleared"),
    ]
    assert 2.9 <= summarize_alerts(output)[0].hour < 3.5


def test_a_gap_in_every_meter_raises_no_alert():
    records = make_fleet_records(12, lambda _, hour: not 1 < hour < 9)
    assert summarize_alerts(process_records(records)) == []


def test_a_backlog_sorted_by_meter_raises_no_alert():
    records = sorted(make_fleet_records(12, lambda *_: True), key=lambda record: record[0])
    assert summarize_alerts(process_records(records)) == []


@pytest.mark.parametrize(
    "resume_hours",
    [[6] * 12 + [0] * 8, [3 + meter_index / 4 for meter_index in range(20)]],
    ids=["simultaneous recovery", "staggered recovery"],
)
def test_many_meters_that_stop_together_raise_one_outage(resume_hours):
    records = make_fleet_records(10, lambda meter_index, hour: not 1 < hour < resume_hours[meter_index])
    assert select_alert_fields(process_records(records), "meter_id", "kind", "rule", "state") == [
        (None, "outage", "silent", "raised"),
        (None, "outage", "silent", "cleared"),
    ]


def test_a_meter_that_uploads_daily_is_silent_after_missing_three_uploads():
    records = [
        make_interval_record(day_index * DAY_S, [0.2] * 48, f"m{meter_index}", interval_s=1800)
        for day_index in range(10)
        for meter_index in range(30)
        if meter_index > 0 or day_index < 3
    ]
    output = process_records(records)
    assert select_alert_fields(output, "meter_id", "rule", "state") == [("m0", "silent_intervals", "raised")]


def test_meters_that_upload_single_readings_in_bursts_are_not_silent():
    burst_s = 6 * HOUR_S
    records = [
        make_record(f"m{meter_index}", burst_start_s + offset_s, 100.0)
        for burst_start_s in range(0, 2 * DAY_S, burst_s)
        for meter_index in range(12)
        for offset_s in range(0, burst_s, 240)
    ]
    assert parse_output(process_records(records), Topic.ALERTS) == []
