"""Properties of the meter processor for arbitrary readings, in addition to the contract of all processors."""

import numpy as np
from hypothesis import given, strategies

from tests.helpers.adversarial import SHORT_EXPIRY_SETTINGS, make_adversarial_meter_batch
from tests.helpers.factories import (
    create_meter_processor,
    detect_events,
    make_batch,
    make_record,
    make_records,
    merge_outputs,
    parse_output,
    simulate_day_readings,
    snapshot_state,
    to_elapsed_seconds,
)
from wattsift.processors.core.processor import ProcessorOutput, RecordBatch
from wattsift.schemas.topics import Topic

SEEDS = strategies.integers(0, 2**32)
HOUSEHOLD_SEEDS = strategies.integers(0, 50)


def sort_by_time(readings):
    return sorted(readings, key=lambda reading: reading[1])


def concatenate_batches(first_batch, second_batch):
    column_pairs = zip(first_batch, second_batch, strict=True)
    return RecordBatch(*(first_column + second_column for first_column, second_column in column_pairs))


def detect_batch_events(batch):
    return parse_output(create_meter_processor().process(batch))


def test_the_adversarial_batches_cover_every_kind_of_output():
    output = ProcessorOutput()
    for seed in range(10):
        output.add_output(create_meter_processor(**SHORT_EXPIRY_SETTINGS).process(make_adversarial_meter_batch(seed)))

    assert {event["state"] for event in parse_output(output)} == {"on", "off", "unknown"}
    assert {dead_letter["reason"] for dead_letter in parse_output(output, Topic.DEAD_LETTERS)} == {
        "late",
        "malformed",
        "tombstone",
        "wrong_key",
        "bad_power",
        "bad_timestamp",
        "stray_timestamp",
        "bad_register",
    }
    alerts = parse_output(output, Topic.ALERTS)
    assert {alert["kind"] for alert in alerts} == {"general", "left_on", "overload", "silent", "outage"}
    assert {alert["kind"] for alert in alerts if alert["state"] == "cleared"} >= {"general", "silent"}
    energy_records = parse_output(output, Topic.APPLIANCE_ENERGY)
    assert len({(record["source"], record["period"]) for record in energy_records}) == 4


def test_single_record_batches_and_one_large_batch_produce_identical_output_and_state():
    readings = []
    for seed in range(140):
        readings += simulate_day_readings(seed, meter_id=f"m{seed}")[:20]
    readings += simulate_day_readings(7)[:1500]
    batch = make_batch(make_records(sort_by_time(readings)))
    reference_processor = create_meter_processor()
    expected_output = reference_processor.process(batch)

    processor = create_meter_processor()
    outputs = [processor.process(batch.slice_records(index, index + 1)) for index in range(len(readings))]

    assert merge_outputs(outputs) == expected_output.records
    assert snapshot_state(processor) == snapshot_state(reference_processor)


@given(seed=SEEDS, other_seed=SEEDS, prefix_length=strategies.integers(0, 900))
def test_later_readings_never_change_earlier_events(seed, other_seed, prefix_length):
    original_batch = make_adversarial_meter_batch(seed)
    prefix_batch = original_batch.slice_records(0, prefix_length)
    other_suffix_batch = make_adversarial_meter_batch(other_seed).slice_records(prefix_length)
    prefix_events = detect_batch_events(prefix_batch)
    for batch in (original_batch, concatenate_batches(prefix_batch, other_suffix_batch)):
        assert detect_batch_events(batch)[: len(prefix_events)] == prefix_events


@given(seed=SEEDS)
def test_dead_letters_count_every_late_and_rejected_reading(seed):
    processor = create_meter_processor(**SHORT_EXPIRY_SETTINGS)
    dead_letters = parse_output(processor.process(make_adversarial_meter_batch(seed)), Topic.DEAD_LETTERS)
    expected_count = processor.counts["late"] + processor.counts["rejected"]
    assert sum(dead_letter["count"] for dead_letter in dead_letters) == expected_count


@given(seed=SEEDS)
def test_events_have_unique_ids_and_alternately_start_and_end_each_appliances_runs(seed):
    events = detect_batch_events(make_adversarial_meter_batch(seed))
    assert len({event["id"] for event in events}) == len(events)

    open_run_starts_s = {}
    for event in events:
        appliance_key = (event["meter_id"], event["appliance"])
        time_s = to_elapsed_seconds(event["timestamp"])
        if event["state"] == "on":
            assert appliance_key not in open_run_starts_s
            open_run_starts_s[appliance_key] = time_s
        else:
            assert appliance_key in open_run_starts_s
            start_s = open_run_starts_s.pop(appliance_key)
            assert time_s >= start_s


@given(household_seed=HOUSEHOLD_SEEDS, cadence_s=strategies.sampled_from([1, 6, 13, 30]), delay_seed=SEEDS)
def test_reordering_within_the_grace_period_changes_no_event(household_seed, cadence_s, delay_seed):
    readings = simulate_day_readings(household_seed, cadence_s)[:2000]
    times_s = np.array([time_s for _, time_s, _ in readings])
    delays_s = np.random.default_rng(delay_seed).uniform(0, 30, len(readings))
    reordered_readings = [readings[index] for index in np.argsort(times_s + delays_s)]
    assert detect_events(reordered_readings) == detect_events(readings)


@given(
    household_seed=HOUSEHOLD_SEEDS, readings_per_record=strategies.integers(1, 400), uses_offsets=strategies.booleans()
)
def test_packed_records_produce_the_same_events_as_single_readings(household_seed, readings_per_record, uses_offsets):
    readings = simulate_day_readings(household_seed, cadence_s=30)[:1000]
    packed_records = []
    for start_index in range(0, len(readings), readings_per_record):
        _, times_s, powers_w = zip(*readings[start_index : start_index + readings_per_record], strict=True)
        offsets_s = [time_s - times_s[0] for time_s in times_s]
        spacing_field = {"offsets_s": offsets_s} if uses_offsets else {"interval_s": 30}
        packed_records.append(make_record("m", times_s[0], powers_w, **spacing_field))
    assert detect_batch_events(make_batch(packed_records)) == detect_events(readings)


def test_a_meters_events_do_not_depend_on_the_other_meters_in_its_partition():
    readings = simulate_day_readings(1)
    other_readings = [
        *simulate_day_readings(2, cadence_s=6, meter_id="a"),
        *simulate_day_readings(3, cadence_s=60, meter_id="b"),
    ]
    expected_events = detect_events(readings)

    partition_events = detect_events(sort_by_time(readings + other_readings))

    assert expected_events
    assert [event for event in partition_events if event["meter_id"] == "m"] == expected_events
