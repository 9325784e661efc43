"""The state, records and models that earlier releases stored can still be read.

`python -m tests.helpers.stored_examples` adds the examples of a new format.
"""

import msgspec
import pytest

from tests.helpers.energy_records import (
    HOUR_S,
    get_latest_revisions,
    make_interval_record,
    make_power_record,
    make_register_record,
    process_records,
)
from tests.helpers.factories import START_TIME, create_meter_processor, parse_output
from tests.helpers.sales_driver import SalesProcessorDriver
from tests.helpers.stored_examples import (
    BILLED_SALES,
    EXAMPLE_DIRECTORIES,
    STORED_MONTH_COUNT,
    STORED_OFFSET,
    STORED_READING_COUNT,
    simulate_steady_cycle,
)
from tests.helpers.waveform_records import (
    create_waveform_processor,
    get_classified_state_changes,
    process_frame_records,
)
from wattsift.models.heat_pump.model import HeatPumpModel
from wattsift.models.power.model import PowerModel
from wattsift.models.waveform.model import WaveformModel
from wattsift.processors.core.processor import decode_versioned_header
from wattsift.processors.meter.state import describe_meter
from wattsift.processors.waveform.state import describe_waveform_state
from wattsift.schemas.channels import RECORD_TYPES
from wattsift.schemas.sales_agent_input import SalesAgentInput
from wattsift.schemas.topics import Topic
from wattsift.streams.replay.partition_replay import ReplayCheckpoint
from wattsift.streams.replay.plan import PLAN_FORMAT_VERSION, ReplayPlan
from wattsift.streams.state.stored_state import parse_offset_metadata, parse_stored_state

parametrize_formats = pytest.mark.parametrize("example_directory", EXAMPLE_DIRECTORIES, ids=lambda path: path.name)


def read_checkpoint_snapshot(example_directory, agent_name):
    entries = msgspec.msgpack.decode((example_directory / f"{agent_name}-checkpoint.msgpack").read_bytes())
    return parse_stored_state(entries).snapshot


def test_stored_examples_exist():
    assert EXAMPLE_DIRECTORIES


@parametrize_formats
def test_a_power_checkpoint_is_migrated(example_directory):
    snapshot = read_checkpoint_snapshot(example_directory, "power")
    assert describe_meter(snapshot.header, snapshot.entries[b"m"])["appliances"]["kettle"]["state"] == "on"

    processor = create_meter_processor()
    processor.migrate_state(snapshot)
    closing_events = parse_output(processor.reconcile_outputs(snapshot, {}))
    assert ("kettle", "unknown") in [(event["appliance"], event["state"]) for event in closing_events]

    # The output of each of these records depends on the migrated state of its meter.
    later_records = [
        make_interval_record(0, 3.0, "slow", interval_s=HOUR_S),
        make_register_record(HOUR_S, 103.0, "dial"),
        make_power_record(HOUR_S, [0] * 20, "big"),
    ]
    output = process_records(later_records, processor)
    register_intervals = [interval for interval in get_latest_revisions(output) if interval["meter_id"] == "dial"]
    alerts = parse_output(output, Topic.ALERTS)
    assert [daily_record["import_kwh"] for daily_record in get_latest_revisions(output, "day")] == [26]
    assert [interval["import_kwh"] for interval in register_intervals] == [3]
    assert [(alert["rule"], alert["state"]) for alert in alerts] == [("overload", "cleared")]


@parametrize_formats
def test_a_waveform_checkpoint_is_restored(example_directory):
    snapshot = read_checkpoint_snapshot(example_directory, "waveform")
    create_waveform_processor().restore(snapshot)
    assert describe_waveform_state(snapshot.entries[b"m"])["mains_hz"] == pytest.approx(50, abs=0.1)


@parametrize_formats
def test_offset_metadata_is_parsed(example_directory):
    offset_metadata = parse_offset_metadata((example_directory / "offset.json").read_text())
    assert offset_metadata.changelog_offset == STORED_OFFSET


@parametrize_formats
def test_a_sales_checkpoint_is_migrated(example_directory):
    driver = SalesProcessorDriver()
    driver.processor.migrate_state(read_checkpoint_snapshot(example_directory, "sales"))
    driver.send_inputs(BILLED_SALES[STORED_MONTH_COUNT:])
    forecasts = driver.advance_clock(60).get_forecasts()
    assert [forecast["origin"] for forecast in forecasts] == ["2023-06"]


@parametrize_formats
def test_output_records_are_decoded_with_all_their_fields(example_directory):
    record_by_topic = msgspec.json.decode((example_directory / "records.json").read_bytes())
    assert len(record_by_topic) == 8
    for topic, stored_fields in record_by_topic.items():
        record = msgspec.convert(stored_fields, RECORD_TYPES[topic])
        assert msgspec.to_builtins(record).keys() >= stored_fields.keys()


@parametrize_formats
def test_waveform_frames_are_decoded(example_directory):
    frames = msgspec.msgpack.decode((example_directory / "frames.msgpack").read_bytes())
    output = process_frame_records([(b"m", frame) for frame in frames])
    assert get_classified_state_changes(output) == [("microwave", "on", 1)]


@parametrize_formats
def test_region_updates_are_decoded(example_directory):
    json_lines = (example_directory / "region-news.jsonl").read_bytes()
    billed_update, metered_update, tick = msgspec.json.Decoder(SalesAgentInput).decode_lines(json_lines)
    assert billed_update.billed.month == "2020-01"
    assert metered_update.metered.import_j == 3_600_000
    assert tick.region is None


@parametrize_formats
def test_every_kind_of_model_bundle_is_loaded(example_directory):
    for bundle_name in ("power", "power-paper"):
        assert "kettle" in PowerModel(example_directory / bundle_name).appliance_names
    microwave_cycles = simulate_steady_cycle("microwave")[None]
    for bundle_name in ("waveform", "waveform-paper"):
        predictions = WaveformModel(example_directory / bundle_name).classify_cycles(microwave_cycles)
        assert predictions[0].appliance == "microwave"
    assert len(HeatPumpModel(example_directory / "heat_pump").weights) > 100


@parametrize_formats
def test_the_plan_and_checkpoint_of_an_unfinished_replay_are_decoded(example_directory):
    plan = decode_versioned_header((example_directory / "replay.json").read_bytes(), ReplayPlan, PLAN_FORMAT_VERSION)
    assert plan.request.start == START_TIME
    assert plan.partition_ranges[0].end == 400
    assert plan.counts is None

    checkpoint = msgspec.msgpack.decode((example_directory / "replay-part.state").read_bytes(), type=ReplayCheckpoint)
    assert checkpoint.offset == STORED_READING_COUNT
    assert checkpoint.sizes == {Topic.APPLIANCE_EVENTS: 250}
    assert b"m" in checkpoint.meters
