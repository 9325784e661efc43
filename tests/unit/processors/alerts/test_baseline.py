"""A home's daily minimum and monthly mean power are compared with the home's historical baseline."""

from tests.helpers.alert_records import summarize_alerts
from tests.helpers.energy_records import DAY_S, HOUR_S, make_interval_record, process_records
from tests.helpers.factories import parse_output
from wattsift.schemas.topics import Topic


def make_day_record(day_index, hourly_kwh):
    return make_interval_record(day_index * DAY_S, hourly_kwh, interval_s=HOUR_S)


def test_an_always_on_jump_is_raised_when_the_quiet_hours_end():
    records = [make_day_record(day_index, [0.1 if day_index < 20 else 0.25] * 24) for day_index in range(26)]
    assert summarize_alerts(process_records(records, timezone="UTC")) == [("always_on_jump", "raised", 23 * 24 + 8)]


def test_a_month_far_above_the_baseline_is_raised_after_its_first_week():
    records = [
        make_day_record(day_index, [0.1] * 12 + [0.7 if day_index < 58 else 2.0] * 12) for day_index in range(70)
    ]
    (alert,) = parse_output(process_records(records), Topic.ALERTS)
    assert alert["timestamp"] == "2026-05-08T08:00:00Z"
    assert alert["message"] == "This month uses 25.2 kWh a day, against a usual 9.6."


def test_a_month_without_readings_does_not_lower_the_baseline():
    records = [make_day_record(day_index, [0.5] * 24) for day_index in (*range(28), *range(58, 70))]
    assert summarize_alerts(process_records(records)) == []
