"""A load whose on-duration exceeds the limit of a `left_on` rule raises an alert."""

import numpy as np

from tests.helpers.alert_records import simulate_mains_w, summarize_alerts
from tests.helpers.energy_records import make_power_record, process_records


def test_a_recurring_load_raises_alerts_until_learned_and_again_when_it_runs_longer():
    recurring_loads = [(index * 48 + 1, index * 48 + 5, 1100) for index in range(4)]
    power_w = simulate_mains_w(220, *recurring_loads, (200, 212, 1100))
    alerts = summarize_alerts(process_records([make_power_record(0, power_w)]))
    assert [int(alert.hour) // 48 for alert in alerts if alert.state == "raised"] == [0, 1, 4]


def test_the_standby_power_of_a_washing_machine_raises_no_alert():
    power_w = simulate_mains_w(48) + np.random.default_rng(0).uniform(2, 20, 2880)
    assert summarize_alerts(process_records([make_power_record(0, power_w)])) == []


def test_a_left_on_alert_remains_open_across_a_short_gap_and_for_days():
    power_w = simulate_mains_w(60, (1, 60, 900))
    output = process_records([make_power_record(0, power_w[:300]), make_power_record(310 * 60, power_w[310:])])
    assert [alert.state for alert in summarize_alerts(output)] == ["raised"]
