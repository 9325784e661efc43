import struct
from datetime import timedelta

import pytest

from tests.helpers.factories import START_TIME, get_dead_letter_reasons, make_batch
from tests.helpers.waveform_records import (
    KITCHEN_RUNS,
    KITCHEN_STATE_CHANGES,
    create_waveform_processor,
    get_classified_state_changes,
    make_frame_records,
    parse_classifications,
    process_frame_records,
    simulate_steady_samples,
)
from wattsift.models.waveform.simulation import simulate_samples
from wattsift.schemas.frames import FrameEncoder

TIME_FIELD_OFFSET = 16


def make_restarted_frame_records(samples, start_s):
    """Return frame records of `samples` whose sample counter restarts at 0, `start_s` seconds after START_TIME."""
    encoder = FrameEncoder(6400, START_TIME + timedelta(seconds=start_s))
    return [(b"m", frame) for frame in encoder.encode(*samples)]


def test_no_cycles_are_compared_across_lost_frames():
    records = make_frame_records(simulate_samples(KITCHEN_RUNS, 8))
    output = process_frame_records(records[:19] + records[22:])
    assert get_classified_state_changes(output) == KITCHEN_STATE_CHANGES[1:]
    assert get_dead_letter_reasons(output) == ["frames_lost"]


def test_duplicate_late_and_overlapping_frames_do_not_change_the_classifications():
    samples = simulate_samples(KITCHEN_RUNS, 8)
    records = make_frame_records(samples)
    duplicate_records = [records[21], records[5]]
    late_record = records[1]
    overlapping_record = make_frame_records(samples, samples_per_frame=1920)[7]
    processor = create_waveform_processor()
    output = processor.process(
        make_batch([*records[3:22], *duplicate_records, late_record, overlapping_record, *records[24:]])
    )
    assert parse_classifications(output) == parse_classifications(process_frame_records(records[3:]))
    assert get_dead_letter_reasons(output) == ["repeated", "repeated", "late"]
    assert processor.counts == {"used": 76, "duplicate": 2, "late": 1, "rejected": 0}


def test_processing_resumes_after_a_meter_restarts_its_counter():
    samples = simulate_samples(KITCHEN_RUNS, 8)
    output = process_frame_records(make_frame_records(samples) + make_restarted_frame_records(samples, 60))
    changes_after_restart = [(appliance, state, time_s + 60) for appliance, state, time_s in KITCHEN_STATE_CHANGES]
    assert get_classified_state_changes(output) == KITCHEN_STATE_CHANGES + changes_after_restart
    assert get_dead_letter_reasons(output) == ["frames_lost"]


def test_frames_resent_from_before_a_restart_are_duplicates():
    original_records = make_frame_records(simulate_samples(KITCHEN_RUNS, 8))
    restarted_records = make_restarted_frame_records(simulate_steady_samples(0.5), 9)
    output = process_frame_records([*original_records, *restarted_records, *original_records])
    assert get_classified_state_changes(output) == KITCHEN_STATE_CHANGES
    assert get_dead_letter_reasons(output) == ["frames_lost"] + ["repeated"] * 80


@pytest.mark.parametrize(("offset_s", "expected_reasons"), [(86_400, []), (3e9, ["bad_timestamp", "frames_lost"])])
def test_one_timestamp_outlier_does_not_block_later_frames(offset_s, expected_reasons):
    records = make_frame_records(simulate_samples(KITCHEN_RUNS, 8))
    key, frame = records[5]
    outlier_frame = bytearray(frame)
    struct.pack_into("<q", outlier_frame, TIME_FIELD_OFFSET, int((START_TIME.timestamp() + offset_s) * 1e6))
    records[5] = (key, bytes(outlier_frame))
    output = process_frame_records(records)
    assert get_classified_state_changes(output) == KITCHEN_STATE_CHANGES
    assert get_dead_letter_reasons(output) == expected_reasons
