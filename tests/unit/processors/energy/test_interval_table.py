"""Packing the rows of idle interval meters saves memory and changes no result."""

from dataclasses import replace

import numpy as np
import pytest

from tests.helpers.energy_records import make_forget_record, make_interval_record, make_register_record, process_records
from tests.helpers.factories import create_meter_processor, get_model_set
from wattsift.processors.core.processor import SnapshotTarget
from wattsift.processors.meter.mode import TOPIC_MODE
from wattsift.processors.meter.processor import MeterProcessor
from wattsift.processors.meter.settings import MeterSettings
from wattsift.processors.meter.state_keys import INTERVAL_KEY_PREFIX
from wattsift.schemas.errors import WattsiftError

METER_COUNT = 7
ROW_KEY = INTERVAL_KEY_PREFIX + b"m"


def make_fleet_records(seed):
    """Return interleaved records of METER_COUNT meters, with duplicates, corrections, late intervals and erasures."""
    rng = np.random.default_rng(seed)
    next_quarter_indices = [0] * METER_COUNT
    records = []
    for meter_index in rng.integers(0, METER_COUNT, 400).tolist():
        meter_id = f"m{meter_index}"
        overlap_count = int(rng.choice([0, 0, 0, 5]))
        start_s = 900 * max(next_quarter_indices[meter_index] - overlap_count, 0)
        energy_kwh = rng.choice([0.0, 0.1, 1.5], rng.integers(1, 30)).tolist()
        next_quarter_indices[meter_index] += len(energy_kwh)
        if rng.random() < 0.02:
            records.append(make_forget_record(meter_id))
        elif meter_index == 0:
            records.append(make_register_record(start_s, start_s / 3e3, meter_id))
        else:
            records.append(make_interval_record(start_s, energy_kwh, meter_id, interval_s=900))
    return records


def process_with_restarts(records, mode):
    """Process `records` in two batches, restoring a snapshot after each. Return the outputs and the last snapshot."""
    processor = MeterProcessor(get_model_set(), MeterSettings(), mode=mode)
    outputs = []
    for batch_records in (records[:150], records[150:]):
        outputs.append(process_records(batch_records, processor).records)
        snapshot = processor.snapshot(SnapshotTarget.CHANGELOG, full=True)
        processor = MeterProcessor(get_model_set(), MeterSettings(), mode=mode)
        processor.restore(snapshot)
    return outputs, snapshot


def snapshot_full_buffer():
    """Return the snapshot of one meter whose slots are all in use."""
    processor = create_meter_processor()
    energy_kwh = np.random.default_rng(0).uniform(0.05, 0.5, 400).tolist()
    process_records([make_interval_record(0, energy_kwh, interval_s=900)], processor)
    return processor.snapshot(SnapshotTarget.CHANGELOG, full=True)


@pytest.mark.parametrize("cache_rows", [1, 2, 5])
def test_output_and_state_do_not_depend_on_the_cache_capacity(cache_rows):
    records = make_fleet_records(seed=cache_rows)
    small_cache_mode = replace(TOPIC_MODE, interval_cache_rows=cache_rows)
    assert process_with_restarts(records, small_cache_mode) == process_with_restarts(records, TOPIC_MODE)


def test_a_full_row_is_compressed_to_a_quarter_of_its_size():
    assert len(snapshot_full_buffer().entries[ROW_KEY]) < 2400


def test_restore_rejects_a_row_of_the_wrong_size():
    snapshot = snapshot_full_buffer()
    snapshot.entries[ROW_KEY] = next(row for key, row in snapshot.entries.items() if key != ROW_KEY)
    with pytest.raises(WattsiftError, match="layout"):
        create_meter_processor().restore(snapshot)
