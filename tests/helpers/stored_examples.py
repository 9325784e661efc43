"""Add an example of every stored format to tests/fixtures/stored: python -m tests.helpers.stored_examples

Run it when a format changes. It writes a new directory and leaves the examples of earlier releases unchanged.
"""

import shutil

import msgspec
import numpy as np

from tests.helpers.energy_records import (
    HOUR_S,
    make_interval_record,
    make_power_record,
    make_register_record,
    make_weather_record,
    process_records,
)
from tests.helpers.factories import (
    START_TIME,
    create_meter_processor,
    make_batch,
    make_kettle_readings,
    make_records,
    simulate_labelled_home,
    snapshot_state,
)
from tests.helpers.paths import FIXTURES_DIRECTORY, REPOSITORY_ROOT
from tests.helpers.sales_driver import SalesProcessorDriver
from tests.helpers.waveform_records import KITCHEN_RUNS, create_waveform_processor, make_frame_records
from wattsift.models.sales.simulation import simulate_sales
from wattsift.models.waveform.bundle import write_bundle
from wattsift.models.waveform.examples import build_examples_from_cycles
from wattsift.models.waveform.simulation import APPLIANCE_SPECTRA, SimulatedRun, simulate_samples
from wattsift.processors.waveform.recordings import compute_steady_cycle
from wattsift.schemas.channels import CHANNELS
from wattsift.schemas.sales_agent_input import MeteredMonth, SalesAgentInput
from wattsift.schemas.topics import Topic
from wattsift.streams.replay.partition_replay import ReplayCheckpoint
from wattsift.streams.replay.plan import PartitionRange, ReplayPlan, Request
from wattsift.streams.state.stored_state import HEADER_KEY, OffsetMetadata, SnapshotHeader, StateEpoch

STORED_EXAMPLES_DIRECTORY = FIXTURES_DIRECTORY / "stored"
EXAMPLE_DIRECTORIES = sorted(STORED_EXAMPLES_DIRECTORY.glob("format-*"))

BILLED_SALES = simulate_sales("north", first_month=2020 * 12, month_count=41)
STORED_MONTH_COUNT = 40
"""The number of months of BILLED_SALES that the sales checkpoint contains."""
STORED_READING_COUNT = 220
"""The number of kettle readings that the power and replay checkpoints contain. The kettle is on at the last one."""
STORED_OFFSET = 7

_STATE_EPOCH = StateEpoch("a", "b", 1)


def simulate_steady_cycle(appliance, seed=0):
    """Return one cycle of the voltage and current of `appliance`, on a supply of 120 V at 60 Hz."""
    rate_hz = 6400
    runs = [SimulatedRun(APPLIANCE_SPECTRA[appliance], start_s=0)]
    voltage, current = simulate_samples(runs, 0.5, rate_hz, mains_hz=60, voltage_rms_v=120, seed=seed)
    return compute_steady_cycle(voltage, current, rate_hz)


def write_stored_examples(directory):
    """Create `directory`, and write an example of every stored format to it."""
    directory.mkdir()
    _write_processor_examples(directory)
    offset_metadata = OffsetMetadata(_STATE_EPOCH, STORED_OFFSET, 7, 0)
    (directory / "offset.json").write_bytes(msgspec.json.encode(offset_metadata))
    for model_name in ("power", "waveform", "heat_pump"):
        shutil.copytree(REPOSITORY_ROOT / "models" / model_name / "shipped", directory / model_name)
    _write_frames(directory / "frames.msgpack")
    _write_region_updates(directory / "region-news.jsonl")
    _write_unfinished_replay(directory)
    _write_paper_bundles(directory)


def _write_processor_examples(directory):
    """Write the checkpoint of each stateful processor, and one record of each public output topic."""
    meter_processor = create_meter_processor()
    meter_records = [
        *make_records(make_kettle_readings()[:STORED_READING_COUNT]),
        make_interval_record(0, [1.0] * 24, "slow", interval_s=HOUR_S),
        make_register_record(0, 100.0, "dial"),
        make_weather_record(0, 4.5),
        make_power_record(0, [20_000] * 60, "big"),  # raises an overload alert
        (b"m", b"{"),  # becomes a dead letter
    ]
    meter_output = process_records(meter_records, meter_processor)
    settled_run_output = process_records(make_records(make_kettle_readings(until_s=4000)))

    sales_driver = SalesProcessorDriver()
    sales_driver.send_inputs(BILLED_SALES[:STORED_MONTH_COUNT])
    sales_output = sales_driver.advance_clock().published_output

    waveform_processor = create_waveform_processor()
    frame_records = make_frame_records(simulate_samples(KITCHEN_RUNS, 4))
    waveform_output = waveform_processor.process(make_batch(frame_records))

    _write_output_records(directory / "records.json", [meter_output, settled_run_output, sales_output, waveform_output])
    _write_checkpoint(directory / "power-checkpoint.msgpack", meter_processor)
    _write_checkpoint(directory / "waveform-checkpoint.msgpack", waveform_processor)
    _write_checkpoint(directory / "sales-checkpoint.msgpack", sales_driver.processor)


def _write_output_records(path, outputs):
    output_topics = {topic for topic, (_, action) in CHANNELS.items() if action == "send"}
    record_by_topic = {}
    for output in outputs:
        for topic, records in output.records.items():
            if topic in output_topics:
                _, first_value = records[0]
                record_by_topic[topic] = msgspec.json.decode(first_value)
    path.write_bytes(msgspec.json.format(msgspec.json.encode(record_by_topic)))


def _write_checkpoint(path, processor):
    processor_header, meter_rows = snapshot_state(processor)
    snapshot_header = SnapshotHeader(_STATE_EPOCH, STORED_OFFSET, {}, "owner", msgspec.Raw(processor_header))
    entries = meter_rows | {HEADER_KEY: msgspec.json.encode(snapshot_header)}
    path.write_bytes(msgspec.msgpack.encode(entries))


def _write_frames(path):
    """Write two seconds of 16-bit frames, in which a microwave turns on after one second."""
    rate_hz = 2400
    runs = [SimulatedRun(APPLIANCE_SPECTRA["microwave"], start_s=1)]
    samples = np.array(simulate_samples(runs, 2, rate_hz, mains_hz=60, voltage_rms_v=120))
    quantized_samples = np.rint(samples * 100).astype(np.int16)
    frame_records = make_frame_records(
        quantized_samples, rate_hz, samples_per_frame=rate_hz, volts_per_unit=0.01, amperes_per_unit=0.01
    )
    path.write_bytes(msgspec.msgpack.encode([frame for _, frame in frame_records]))


def _write_region_updates(path):
    metered_month = MeteredMonth(
        region="north", month=2020 * 12, source="0@1", import_j=3_600_000, export_j=0, covered_ms=[86_400_000] * 31
    )
    updates = [
        SalesAgentInput(format=1, billed=BILLED_SALES[0]),
        SalesAgentInput(format=1, metered=metered_month),
        SalesAgentInput(format=1),
    ]
    path.write_bytes(msgspec.json.Encoder().encode_lines(updates))


def _write_unfinished_replay(directory):
    processor = create_meter_processor()
    process_records(make_records(make_kettle_readings()[:STORED_READING_COUNT]), processor)
    inputs_by_agent = {"power": (Topic.AGGREGATE_POWER, processor.fingerprint)}
    plan = ReplayPlan(Request(START_TIME), inputs_by_agent, [PartitionRange("power", 0, 0, 400)], [])
    file_sizes = {Topic.APPLIANCE_EVENTS: 250}
    processor_header, meter_rows = snapshot_state(processor)
    checkpoint = ReplayCheckpoint(STORED_READING_COUNT, file_sizes, processor_header, meter_rows)
    (directory / "replay.json").write_bytes(msgspec.json.encode(plan))
    (directory / "replay-part.state").write_bytes(msgspec.msgpack.encode(checkpoint))


def _write_paper_bundles(directory):
    """Train and write a small power bundle and a small waveform bundle with the method "paper"."""
    # These modules load torch, which the tests that only read the examples don't need.
    from wattsift.models.waveform.training.recipe import Recipe as WaveformRecipe
    from wattsift.reports.training import Recipe as PowerRecipe
    from wattsift.reports.training import train_power

    train_power([simulate_labelled_home(0)], directory / "power-paper", PowerRecipe(method="paper", updates=20))

    labels = ["fridge", "microwave"] * 10
    recording_ids = [str(index) for index in range(len(labels))]
    cycles = np.array([simulate_steady_cycle(appliance, seed) for seed, appliance in enumerate(labels)])
    examples = build_examples_from_cycles(
        "simulated", cycles, labels, house_ids=recording_ids, recording_ids=recording_ids
    )
    # Without the cycles, the recipe omits the CNN, which would make the bundle large.
    bundle = WaveformRecipe("paper", epochs=60).fit(examples._replace(cycles=None))
    write_bundle(directory / "waveform-paper", bundle)


if __name__ == "__main__":
    write_stored_examples(STORED_EXAMPLES_DIRECTORY / f"format-{len(EXAMPLE_DIRECTORIES) + 1}")
