"""Forgetting and expiring a meter, and reconciling the output of a processor whose state can't be restored."""

import pytest

from tests.helpers.energy_records import make_forget_record
from tests.helpers.factories import (
    RECEIVED_MS,
    create_meter_processor,
    get_state_changes,
    make_batch,
    make_kettle_readings,
    make_record,
    make_records,
    parse_output,
    simulate_day_readings,
)
from wattsift.processors.core.processor import SnapshotTarget
from wattsift.processors.meter.home_state import select_power_rows
from wattsift.processors.meter.state_keys import HOME_KEY_PREFIX
from wattsift.schemas.topics import Topic

KETTLE_RECORDS = make_records(make_kettle_readings())
MID_RUN_INDEX = 220
"""The index of the reading at 1320 s, when the kettle is on. The previous reading is at 1314 s."""


def get_event_values(output):
    return [value for _, value in output.records[Topic.APPLIANCE_EVENTS]]


def get_kettle_state_changes(output):
    return get_state_changes(parse_output(output))


def process_until_mid_run(**settings):
    """Process KETTLE_RECORDS up to MID_RUN_INDEX under `settings`. Return the processor and the event values."""
    processor = create_meter_processor(**settings)
    output = processor.process(make_batch(KETTLE_RECORDS[:MID_RUN_INDEX]))
    assert get_kettle_state_changes(output) == [("on", 1200)]
    return processor, get_event_values(output)


def test_a_forget_request_erases_the_meter_and_closes_its_open_runs():
    processor, _ = process_until_mid_run()

    output = processor.process(make_batch([make_forget_record()]))

    assert get_kettle_state_changes(output) == [("unknown", 1314)]
    (kettle_run,) = [run for run in parse_output(output, Topic.APPLIANCE_RUNS) if run["appliance"] == "kettle"]
    assert kettle_run["status"] == "confirmed"
    assert kettle_run["cut_short"] is True
    assert output.has_erased_state
    snapshot = select_power_rows(processor.snapshot(SnapshotTarget.CHECKPOINT, full=False))
    assert snapshot.entries == {}
    assert snapshot.removed_keys == {b"m", HOME_KEY_PREFIX + b"m"}


def test_an_idle_meter_expires_and_an_active_meter_does_not():
    processor, _ = process_until_mid_run(idle_expiry_s=3600)
    minute_indices = range(70)
    active_meter_records = [make_record("other", 60 * minute_index, 100.0) for minute_index in minute_indices]
    batch = make_batch(active_meter_records, [RECEIVED_MS + 60_000 * minute_index for minute_index in minute_indices])

    output_before_expiry = processor.process(batch.slice_records(0, 60))
    output_after_expiry = processor.process(batch.slice_records(60))

    assert parse_output(output_before_expiry) == []
    assert get_kettle_state_changes(output_after_expiry) == [("unknown", 1314)]
    snapshot = select_power_rows(processor.snapshot(SnapshotTarget.CHANGELOG, full=True))
    assert list(snapshot.entries) == [b"other"]


@pytest.mark.parametrize("reconciliation_source", ["snapshot", "published_events"])
def test_reconciliation_under_other_settings_closes_open_runs_and_repeats_no_event(reconciliation_source):
    old_processor, published_events = process_until_mid_run()
    new_processor = create_meter_processor(grace_s=5)
    assert new_processor.fingerprint != old_processor.fingerprint

    if reconciliation_source == "snapshot":
        output = new_processor.reconcile_outputs(old_processor.snapshot(SnapshotTarget.CHANGELOG, full=True), {})
    else:
        output = new_processor.reconcile_outputs(None, {Topic.APPLIANCE_EVENTS: published_events})

    ((state, close_time_s),) = get_kettle_state_changes(output)
    assert state == "unknown"
    assert 1200 <= close_time_s < 1320

    # When the same readings are processed again, a new kettle "on" event is published at the next 30 s step.
    next_step_s = close_time_s // 30 * 30 + 30
    reprocessed_output = new_processor.process(make_batch(KETTLE_RECORDS))
    assert get_kettle_state_changes(reprocessed_output) == [("on", next_step_s), ("off", 1380)]


def test_reconciliation_publishes_no_event_for_a_run_that_ended_after_the_snapshot():
    old_processor, _ = process_until_mid_run()
    snapshot = old_processor.snapshot(SnapshotTarget.CHANGELOG, full=True)
    later_events = get_event_values(old_processor.process(make_batch(KETTLE_RECORDS[MID_RUN_INDEX:])))
    published_values = {Topic.APPLIANCE_EVENTS: [b"a record of another producer", *later_events]}

    output = create_meter_processor().reconcile_outputs(snapshot, published_values)

    assert get_kettle_state_changes(output) == []


def test_no_published_run_is_repeated_after_reconciliation():
    batch = make_batch(make_records(simulate_day_readings(1)))
    all_runs = create_meter_processor().process(batch).records[Topic.APPLIANCE_RUNS]
    published_runs = all_runs[:30]

    new_processor = create_meter_processor()
    new_processor.reconcile_outputs(None, {Topic.APPLIANCE_RUNS: [value for _, value in published_runs]})
    new_processor_runs = new_processor.process(batch).records[Topic.APPLIANCE_RUNS]

    assert set(new_processor_runs).isdisjoint(published_runs)
    assert new_processor_runs[-10:] == all_runs[-10:]
