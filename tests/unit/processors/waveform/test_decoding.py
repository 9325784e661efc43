import struct

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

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


def test_a_frame_in_the_documented_binary_layout_is_decoded():
    voltage, current = simulate_samples(KITCHEN_RUNS, 8)
    start_us = int(START_TIME.timestamp() * 1e6)
    header = struct.pack("<4sBBBBqqdff", b"WSWF", 1, 1, 2, 0, 7, start_us, 6400, 0.02, 0.001)
    samples = np.column_stack([voltage / 0.02, current / 0.001]).round().astype("<i2")
    output = process_frame_records([(b"m", header + samples.tobytes())])
    assert get_classified_state_changes(output) == KITCHEN_STATE_CHANGES


def test_invalid_frames_are_rejected_and_valid_frames_are_processed():
    valid_records = make_frame_records(simulate_samples(KITCHEN_RUNS, 8))
    ((_, frame),) = make_frame_records(simulate_steady_samples(0.1), key=b"other")
    invalid_record_by_reason = {
        "tombstone": (b"other", None),
        "too_large": (b"other", frame + bytes(600_000)),
        "wrong_key": (None, frame),
        "bad_samples": (b"other", frame[:-4] + struct.pack("<f", np.nan)),
        "malformed": (b"other", frame[:-2]),
    }
    json_record = (b"other", b"{}")
    output = process_frame_records(
        [*valid_records[:30], *invalid_record_by_reason.values(), json_record, *valid_records[30:]]
    )
    assert get_classified_state_changes(output) == KITCHEN_STATE_CHANGES
    assert get_dead_letter_reasons(output) == [*invalid_record_by_reason, "malformed"]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(4, 47), st.binary(min_size=1, max_size=8)), max_size=6))
def test_frames_with_corrupt_headers_are_counted_and_do_not_affect_other_meters(corruptions):
    frames = [bytearray(value) for _, value in make_frame_records(simulate_steady_samples(1))]
    for frame_index, byte_offset, replacement in corruptions:
        frames[frame_index][byte_offset : byte_offset + len(replacement)] = replacement
    corrupt_records = [(b"x", bytes(frame)) for frame in frames]
    processor = create_waveform_processor()
    output = processor.process(make_batch(corrupt_records + make_frame_records(simulate_samples(KITCHEN_RUNS, 3))))
    assert processor.counts.total() == 40
    appliances = [record["appliance"] for record in parse_classifications(output) if record["meter_id"] == "m"]
    assert appliances == ["microwave"]
