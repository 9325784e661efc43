"""A batch that expands into many energy records is processed in parts, which bounds the memory of each output."""

import weakref

import pytest

from tests.helpers.factories import (
    create_meter_processor,
    make_batch,
    make_record,
    merge_outputs,
)
from wattsift.processors.meter.decoding import decode_meter_batch


@pytest.mark.parametrize(("interval_s", "expected_stops"), [(900, [9, 10]), (6, [10])])
def test_a_batch_is_split_only_if_its_packed_power_is_read_as_intervals(interval_s, expected_stops):
    records = [make_record(f"m{index}", 0, [100.0] * 2000, interval_s=interval_s) for index in range(10)]
    batch = make_batch(records)

    parts = list(create_meter_processor().process_in_parts(batch))

    assert [part.stop for part in parts] == expected_stops
    assert merge_outputs(part.output for part in parts) == create_meter_processor().process(batch).records


def test_the_decoded_readings_are_freed_before_the_last_part_is_committed(monkeypatch):
    array_references = []

    def decode_and_track_batch(*arguments):
        meter_batch = decode_meter_batch(*arguments)
        array_references.append(weakref.ref(meter_batch.power.watts))
        return meter_batch

    monkeypatch.setattr("wattsift.processors.meter.processor.decode_meter_batch", decode_and_track_batch)
    parts = create_meter_processor().process_in_parts(make_batch([make_record("m", 0, [100.0] * 50, interval_s=6)]))

    assert next(parts).stop == 1  # `parts` stays suspended, as it does during a commit
    assert [reference() is None for reference in array_references] == [True]
