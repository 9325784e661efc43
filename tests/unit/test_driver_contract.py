"""The file, DataFrame, in-memory topic and evaluation drivers produce the same results.

The worker and replay drivers require Kafka, and are tested in tests/integration.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from tests.helpers.drivers import (
    ENERGY_KINDS,
    RESULT_TOPICS,
    assert_meets_contract,
    collect_table_results,
    collect_topic_results,
    compute_reference_results,
    make_contract_records,
    to_rows,
)
from tests.helpers.factories import (
    SENSITIVE_RULES_PATH,
    START_TIME,
    get_model_set,
    get_power_model,
    make_batch,
    parse_output,
    read_json_lines,
    to_elapsed_seconds,
)
from wattsift.api import disaggregate_readings, disaggregation
from wattsift.api.power_inference import predict_appliances
from wattsift.processors.core.processor import SnapshotTarget
from wattsift.processors.meter import processor as meter_processor
from wattsift.processors.meter.mode import FILE_MODE, TOPIC_MODE
from wattsift.processors.meter.settings import MeterSettings
from wattsift.readers.readings import stream_readings
from wattsift.reports.disaggregation import disaggregate

SMALL_SLICE_LIMITS = {
    "max_power_readings_per_slice": 97,
    "max_interval_readings_per_slice": 11,
    "interval_cache_rows": 1,
}

parametrize_energy_kinds = pytest.mark.parametrize("energy_kind", ENERGY_KINDS)


def run_file_driver(records, directory):
    pl.DataFrame(to_rows(records), infer_schema_length=None).write_csv(directory / "readings.csv")
    disaggregate(directory / "readings.csv", directory, rules=SENSITIVE_RULES_PATH)
    return collect_table_results(
        events=read_json_lines(directory),
        runs=read_json_lines(directory, "runs.jsonl"),
        alerts=read_json_lines(directory, "alerts.jsonl"),
        rejected=pl.read_csv(directory / "refused.csv"),
        energy=pl.read_csv(directory / "energy.csv", try_parse_dates=True),
        first_line=2,
    )


def run_dataframe_driver(frame):
    result = disaggregate_readings(frame, rules=SENSITIVE_RULES_PATH)
    assert sum(result.counts.values()) == len(frame)
    record_lists = (table.to_dicts() for table in (result.events, result.runs, result.alerts))
    return collect_table_results(*record_lists, result.rejected, result.energy, first_line=1)


def run_polars_driver(records, _directory):
    return run_dataframe_driver(pl.DataFrame(to_rows(records), infer_schema_length=None))


def run_pandas_driver(records, _directory):
    frame = pd.DataFrame(to_rows(records))
    return run_dataframe_driver(frame.assign(timestamp=pd.to_datetime(frame["timestamp"])))


@parametrize_energy_kinds
def test_the_contract_input_covers_every_result_type(energy_kind):
    expected_results = compute_reference_results(energy_kind)
    assert {event.state for event in expected_results.events} >= {"on", "off"}
    assert {run.status for run in expected_results.runs} >= {"confirmed", "retracted"}
    assert {alert.state for alert in expected_results.alerts} == {"raised", "cleared"}
    energy_reason = "malformed" if energy_kind == "intervals" else "bad_register"
    assert [reason for _, reason in expected_results.rejections] == [
        "late",
        "stray_timestamp",
        "bad_power",
        energy_reason,
    ]
    meter_ids = {meter_id for meter_id, _, _ in expected_results.energy_kwh}
    assert meter_ids == {"power-0", "power-1", "power-2", "energy-0", "energy-1"}


@parametrize_energy_kinds
@pytest.mark.parametrize("run_driver", [run_file_driver, run_polars_driver, run_pandas_driver])
@pytest.mark.parametrize("has_small_batches", [False, True])
def test_the_file_and_dataframe_drivers_satisfy_the_contract(
    energy_kind, run_driver, has_small_batches, tmp_path, monkeypatch
):
    if has_small_batches:
        # With small chunks and slices, two threads process slices concurrently, and later batches add meters.
        monkeypatch.setattr(disaggregation, "FILE_MODE", replace(FILE_MODE, **SMALL_SLICE_LIMITS))
        monkeypatch.setattr(disaggregation, "stream_readings", lambda *arguments: stream_readings(*arguments, 500))
    assert_meets_contract(run_driver(make_contract_records(energy_kind), tmp_path), energy_kind, is_flushed=True)


@parametrize_energy_kinds
def test_the_topic_driver_satisfies_the_contract_when_restored_after_every_batch_part(energy_kind, monkeypatch):
    monkeypatch.setattr(meter_processor, "_MAX_ENERGY_RECORDS_PER_PART", 40)
    model_set = get_model_set(rules=SENSITIVE_RULES_PATH)
    remaining_batch = make_batch(make_contract_records(energy_kind))
    snapshot = None
    batch_parts = []
    while remaining_batch.offsets:
        processor = meter_processor.MeterProcessor(
            model_set, MeterSettings(), mode=replace(TOPIC_MODE, **SMALL_SLICE_LIMITS)
        )
        if snapshot:
            processor.restore(snapshot)
        batch_parts.append(next(processor.process_in_parts(remaining_batch)))
        snapshot = processor.snapshot(SnapshotTarget.CHANGELOG, full=True)
        remaining_batch = remaining_batch.slice_records(batch_parts[-1].stop)

    assert len(batch_parts) > 5
    assert processor.counts.total() == len(make_contract_records(energy_kind))
    records_by_topic = {
        topic: [record for batch_part in batch_parts for record in parse_output(batch_part.output, topic)]
        for topic in RESULT_TOPICS
    }
    assert_meets_contract(collect_topic_results(records_by_topic), energy_kind, is_flushed=False)


@parametrize_energy_kinds
def test_evaluation_produces_the_reference_events_and_runs_and_closes_open_runs(energy_kind):
    rows = [row for row in to_rows(make_contract_records(energy_kind)) if row["meter_id"] == "power-0"]
    elapsed_ms = np.array([to_elapsed_seconds(row["timestamp"]) * 1000 for row in rows], np.int64)
    power_w = np.array([row["power_w"] for row in rows])
    predictions = predict_appliances(get_power_model(), int(START_TIME.timestamp() * 1000) + elapsed_ms, power_w)

    expected_results = compute_reference_results(energy_kind)
    events = [(event.appliance, event.state, event.timestamp, event.confidence) for event in predictions.events]
    expected_events = [
        (event.appliance, event.state, event.timestamp, event.confidence)
        for event in expected_results.events
        if event.meter_id == "power-0"
    ]
    assert events[: len(expected_events)] == expected_events != []
    assert {state for _, state, *_ in events[len(expected_events) :]} <= {"unknown"}
    states = [state for _, state, *_ in events]
    assert states.count("on") * 2 == len(states)

    runs = [(run.appliance, run.start, run.end, run.energy_kwh) for run in predictions.runs]
    expected_runs = [
        (run.appliance, run.start, run.end, run.energy_kwh)
        for run in expected_results.runs
        if run.meter_id == "power-0"
    ]
    assert runs[: len(expected_runs)] == expected_runs != []
