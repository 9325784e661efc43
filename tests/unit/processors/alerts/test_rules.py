"""A rules file overrides the default rules, and validation errors name the rule and the field."""

import pytest

from tests.helpers.alert_records import simulate_mains_w, summarize_alerts, write_rules
from tests.helpers.energy_records import make_power_record, process_records
from tests.helpers.factories import get_model_set
from wattsift.schemas.errors import WattsiftError
from wattsift.streams.model_loading import read_rules


def test_a_file_overrides_default_rules_by_name(tmp_path):
    rules_toml = 'quiet_hours = "1:00-6:00"\n[rules.overload]\nabove_w = 9000\n[rules.silent]\nenabled = false'

    rules = read_rules(write_rules(tmp_path, rules_toml), ["kettle"])

    assert rules["overload"].above_w == 9000
    assert rules["overload"].for_minutes == 30
    assert rules["overload"].quiet_hours == "1:00-6:00"
    assert set(get_model_set().rules) - set(rules) == {
        "silent",
        "microwave_left_on",
        "electric_shower_left_on",
        "dishwasher_left_on",
        "washing_machine_left_on",
    }


def test_no_alert_is_raised_when_the_defaults_are_disabled(tmp_path):
    record = make_power_record(0, simulate_mains_w(3, (1, 3, 2700)))
    assert summarize_alerts(process_records([record], rules=write_rules(tmp_path, "defaults = false"))) == []


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[rules.a]\nappliance = 'iron'", "rule a: the model has no appliance 'iron', only kettle"),
        ("[rules.a]\nabove_kw = 3", "above_kw"),
        ("[rules.a]\nfor_minutes = 3", "needs a kind, an appliance"),
        ("[rules.a]\nabove_w = 3\nbetween = '11pm-5am'", "23:00-07:00"),
        ("[rules.a]\nabove_w = 3\nbelow_w = 2", r"above_w \(3\) must be less than below_w \(2\)"),
        ("[rules.silent]\nabove_w = 3", "has no above_w"),
        ("[rules.a]\nkind = 'left_on'", "needs for_minutes"),
        ("[rules.a\n", "line 1"),
        ("".join(f"[rules.r{index}]\nabove_w = 1\n" for index in range(70)), "the limit is 64"),
    ],
)
def test_an_invalid_rule_is_rejected_with_the_reason(tmp_path, text, expected_message):
    with pytest.raises(WattsiftError, match=expected_message):
        read_rules(write_rules(tmp_path, text), ["kettle"])
