"""Energy and open alerts are migrated to a processor with other settings or rules."""

import json

import pytest

from tests.helpers.alert_records import select_alert_fields, simulate_mains_w, write_rules
from tests.helpers.energy_balance import assert_energy_conserved
from tests.helpers.energy_records import (
    HOUR_S,
    make_forget_record,
    make_power_record,
    process_records,
)
from tests.helpers.factories import (
    create_meter_processor,
    make_records,
    parse_output,
    simulate_day_readings,
)
from wattsift.processors.core.processor import SnapshotTarget
from wattsift.schemas.topics import Topic


def get_record_values(output):
    return {topic: [value for _, value in records] for topic, records in output.records.items()}


def test_a_rebuild_with_another_grace_period_publishes_every_quarter_hour_once():
    records = make_records(simulate_day_readings(2, 30))
    old_processor = create_meter_processor(grace_s=250)
    new_processor = create_meter_processor(grace_s=0)
    output = process_records(records[:1000], old_processor)
    snapshot = old_processor.snapshot(SnapshotTarget.CHANGELOG, full=True)
    output_after_snapshot = process_records(records[1000:1112], old_processor)

    process_records(records[500:1000], new_processor)
    new_processor.migrate_state(snapshot)
    process_records(records[1000:1112], new_processor)
    reconciled_output = new_processor.reconcile_outputs(snapshot, get_record_values(output_after_snapshot))
    final_output = process_records([*records[1112:], make_forget_record()], new_processor)

    assert parse_output(reconciled_output, Topic.APPLIANCE_ENERGY)
    for later_output in (output_after_snapshot, reconciled_output, final_output):
        output.add_output(later_output)
    assert len(parse_output(output, Topic.APPLIANCE_ENERGY)) == 96 + 1
    expected_kwh = sum(json.loads(value)["power_w"] for _, value in records[:-1]) * 30 / 3.6e6
    assert_energy_conserved(output, expected_kwh, 0)


@pytest.mark.parametrize("has_snapshot", [True, False])
def test_a_rule_change_clears_only_the_open_alerts_of_removed_rules(tmp_path, has_snapshot):
    old_rules = "defaults = false\n[rules.kept]\nabove_w = 5000\n[rules.removed]\nabove_w = 4000"
    new_rules = "defaults = false\n[rules.added]\nabove_w = 3000\n[rules.kept]\nabove_w = 5500"
    old_processor = create_meter_processor(rules=write_rules(tmp_path, old_rules, "old.toml"))
    new_processor = create_meter_processor(rules=write_rules(tmp_path, new_rules, "new.toml"))
    power_w = simulate_mains_w(6, (1, 5, 6000))
    old_output = process_records([make_power_record(0, power_w[:120])], old_processor)
    snapshot = old_processor.snapshot(SnapshotTarget.CHANGELOG, full=True) if has_snapshot else None
    published_values = {} if has_snapshot else {Topic.ALERTS: get_record_values(old_output)[Topic.ALERTS]}

    process_records([make_power_record(0, power_w[:120])], new_processor)
    new_processor.migrate_state(snapshot)
    reconciled_output = new_processor.reconcile_outputs(snapshot, published_values)
    new_output = process_records([make_power_record(2 * HOUR_S, power_w[120:])], new_processor)

    assert select_alert_fields(reconciled_output, "rule", "state") == [("removed", "cleared")]
    assert select_alert_fields(new_output, "rule", "state") == [
        ("added", "raised"),
        ("added", "cleared"),
        ("kept", "cleared"),
    ]
    assert parse_output(new_output, Topic.ALERTS)[-1]["id"] == parse_output(old_output, Topic.ALERTS)[0]["id"]
