"""Threshold and fridge rules apply the configured minimum duration, active hours and cool-down."""

import pytest

from tests.helpers.alert_records import select_alert_fields, simulate_mains_w, summarize_alerts, write_rules
from tests.helpers.energy_records import HOUR_S, make_interval_record, make_power_record, process_records


@pytest.mark.parametrize(("fridge_w", "rule"), [(0, "fridge_stopped"), (90, "fridge_never_stops")])
def test_a_fridge_that_stops_cycling_raises_an_alert_until_it_resumes(fridge_w, rule):
    failing_w = simulate_mains_w(60, (48, 60, fridge_w), fridge_until_h=48)
    output = process_records([make_power_record(0, [*failing_w, *simulate_mains_w(30)])])
    assert select_alert_fields(output, "rule", "state") == [(rule, "raised"), (rule, "cleared")]
    assert 51 < summarize_alerts(output)[0].hour < 52.2


def test_a_home_without_a_cycling_fridge_raises_no_fridge_alert():
    power_w = simulate_mains_w(96, (10, 11, 400), (30, 31, 400), fridge_until_h=0)
    assert summarize_alerts(process_records([make_power_record(0, power_w)])) == []


def test_an_overload_requires_the_minimum_duration_and_a_gap_resets_the_timer():
    records = [
        make_power_record(0, simulate_mains_w(3, (1, 1.4, 20_000), (2.7, 3, 20_000))),
        make_power_record(4 * HOUR_S, simulate_mains_w(2, (0, 1, 20_000))),
    ]
    alerts = [alert for alert in summarize_alerts(process_records(records)) if alert.rule == "overload"]
    assert alerts == [("overload", "raised", 4.5), ("overload", "cleared", 5.1)]


def test_a_general_rule_applies_the_local_active_hours_and_the_cool_down(tmp_path):
    rules_toml = '[rules.night]\nappliance = "kettle"\nabove_w = 2000\nbetween = "23:00-05:00"\ncool_down_hours = 1.5'
    kettle_runs = [(hour, hour + 0.1, 2700) for hour in (12, 15, 16, 18, 21)]
    record = make_power_record(0, simulate_mains_w(24, *kettle_runs))
    output = process_records([record], rules=write_rules(tmp_path, rules_toml), timezone="Asia/Seoul")
    assert [alert.hour for alert in summarize_alerts(output) if alert.state == "raised"] == [15, 18]


def test_a_meter_that_sends_power_and_intervals_is_evaluated_on_its_power():
    records = []
    for quarter_index in range(8):
        records.append(make_power_record(900 * quarter_index, [20_000] * 15))
        records.append(make_interval_record(900 * quarter_index, 5.0, interval_s=900))
    assert select_alert_fields(process_records(records), "rule", "state") == [("overload", "raised")]
