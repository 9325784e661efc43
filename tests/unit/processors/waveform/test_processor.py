import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.factories import RECEIVED_MS, make_batch, parse_output, to_elapsed_seconds
from tests.helpers.waveform_records import (
    KITCHEN_RUNS,
    KITCHEN_STATE_CHANGES,
    create_waveform_processor,
    get_classified_state_changes,
    make_frame_records,
    process_frame_records,
    simulate_steady_samples,
)
from wattsift.models.waveform.simulation import simulate_samples, simulate_switching_runs
from wattsift.processors.core.processor import SnapshotTarget
from wattsift.schemas.frames import FORGET_FRAME
from wattsift.schemas.topics import Topic


def test_mean_power_is_published_once_per_interval():
    output = process_frame_records(make_frame_records(simulate_samples(KITCHEN_RUNS, 8.1)), power_interval_s=2)
    readings = parse_output(output, Topic.AGGREGATE_POWER)
    assert [to_elapsed_seconds(reading["timestamp"]) for reading in readings] == [0, 2, 4, 6]
    assert [reading["power_w"] for reading in readings] == pytest.approx([130, 1380, 1406, 156], abs=13)


@given(seed=st.integers(0, 1000), samples_per_frame=st.sampled_from([7, 100, 128, 3000]))
def test_output_is_independent_of_the_frame_length_and_of_other_meters(seed, samples_per_frame):
    first_samples, second_samples = (
        simulate_samples(simulate_switching_runs(9, runs_seed, 0.9), 9, 2000, (49.8, 50.2), seed=seed)
        for runs_seed in (seed, seed + 1)
    )
    record_pairs = zip(
        make_frame_records(first_samples, 2000, samples_per_frame, b"0"),
        make_frame_records(second_samples, 2000, samples_per_frame, b"1"),
        strict=True,
    )
    interleaved_output = process_frame_records([record for pair in record_pairs for record in pair])
    single_frame_output = process_frame_records(make_frame_records(first_samples, 2000, 18_000, b"0"))
    first_meter_records = {
        topic: [(key, value) for key, value in records if key == b"0"]
        for topic, records in interleaved_output.records.items()
    }
    assert single_frame_output.records[Topic.APPLIANCE_CLASSIFICATIONS]
    assert first_meter_records == single_frame_output.records


def test_forgotten_and_idle_meters_are_removed():
    processor = create_waveform_processor()
    records = make_frame_records(simulate_steady_samples(1))
    _, first_frame = records[0]
    output = processor.process(make_batch([*records, (b"idle", first_frame), (b"m", FORGET_FRAME)]))
    assert processor.meter_count == 1
    assert output.has_erased_state is True
    assert parse_output(output, Topic.AGGREGATE_POWER)[-1]["forget"] is True

    four_days_later_ms = RECEIVED_MS + 4 * 86_400_000
    processor.process(make_batch([(b"new", first_frame)], [four_days_later_ms]))
    assert list(processor.snapshot(SnapshotTarget.CHANGELOG, True).entries) == [b"new"]


def test_reconciled_classifications_are_not_published_again():
    records = make_frame_records(simulate_samples(KITCHEN_RUNS, 8))
    published_records = process_frame_records(records[:50]).records[Topic.APPLIANCE_CLASSIFICATIONS]
    processor = create_waveform_processor()
    processor.reconcile_outputs(None, {Topic.APPLIANCE_CLASSIFICATIONS: [value for _, value in published_records]})
    assert get_classified_state_changes(processor.process(make_batch(records))) == KITCHEN_STATE_CHANGES[2:]
