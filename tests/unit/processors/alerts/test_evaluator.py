"""An alert is published once as raised and once as cleared, under one id."""

from tests.helpers.alert_records import simulate_mains_w, summarize_alerts
from tests.helpers.energy_records import make_forget_record, make_power_record, process_records
from tests.helpers.factories import parse_output
from wattsift.schemas.topics import Topic


def test_a_kettle_left_on_is_raised_once_and_cleared_under_the_same_id():
    output = process_records([make_power_record(0, simulate_mains_w(8, (1, 1.05, 2700), (3, 6, 2700)))])

    assert summarize_alerts(output) == [("kettle_left_on", "raised", 4.3), ("kettle_left_on", "cleared", 6.1)]
    raised_alert, cleared_alert = parse_output(output, Topic.ALERTS)
    assert cleared_alert["id"] == raised_alert["id"]
    assert cleared_alert["raised_at"] == raised_alert["raised_at"]
    assert raised_alert["message"] == "A load like the kettle has been on for 80 min, and the home draws 2,890 W."


def test_a_forget_request_clears_the_alerts_of_the_meter():
    output = process_records([make_power_record(0, simulate_mains_w(3, (1, 3, 2700))), make_forget_record()])
    assert [alert.state for alert in summarize_alerts(output)] == ["raised", "cleared"]
