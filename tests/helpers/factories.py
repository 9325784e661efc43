"""Build power readings, records, batches and processors, and parse their output.

A reading is a tuple of the meter id, the seconds since START_TIME and the power in watts. A record is a tuple of a
Kafka key and value.
"""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np

from wattsift.models.power.homes import LabelledHome
from wattsift.models.power.simulation import simulate_household
from wattsift.processors.core.processor import ProcessorOutput, RecordBatch, SnapshotTarget
from wattsift.processors.meter.processor import MeterProcessor
from wattsift.processors.meter.settings import MeterSettings
from wattsift.schemas.topics import Topic
from wattsift.streams.model_loading import load_model_set

START_TIME = datetime(2026, 3, 4, tzinfo=UTC)
RECEIVED_MS = int(datetime(2026, 6, 1, tzinfo=UTC).timestamp() * 1000)
"""The default Kafka timestamp of a record."""

SENSITIVE_RULES_PATH = Path(__file__).with_name("sensitive_rules.toml")
CLI_COMMAND = [sys.executable, "-m", "wattsift.cli"]

_CLI_TIMEOUT_S = 240
_SIMULATION_STEP_S = 6

get_model_set = cache(load_model_set)


def get_power_model():
    return get_model_set().power_model


def create_meter_processor(partition=0, rules=None, **settings):
    """Return a processor with the shipped models, the alert rules at the path `rules`, and the given `settings`."""
    return MeterProcessor(get_model_set(rules=rules), MeterSettings(**settings), partition=partition)


def format_timestamp(seconds):
    """Return the ISO 8601 timestamp of the time `seconds` after START_TIME."""
    return (START_TIME + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def to_elapsed_seconds(text):
    """Return the seconds from START_TIME to the ISO 8601 timestamp `text`."""
    return (datetime.fromisoformat(text) - START_TIME).total_seconds()


def make_record(meter_id, seconds, watts, **extra_fields):
    """Return the key and JSON value of a record whose `power_w` is `watts`, at `seconds` after START_TIME."""
    fields = {"meter_id": meter_id, "timestamp": format_timestamp(seconds), "power_w": watts, **extra_fields}
    return meter_id.encode(), json.dumps(fields).encode()


def make_records(readings):
    return [make_record(*reading) for reading in readings]


def make_batch(records, received_ms=None):
    """Return `records` as a batch whose offsets start at 0. `received_ms` lists their Kafka timestamps."""
    return RecordBatch(
        keys=[key for key, _ in records],
        values=[value for _, value in records],
        offsets=list(range(len(records))),
        received_ms=received_ms or [RECEIVED_MS] * len(records),
    )


def parse_output(output, topic=Topic.APPLIANCE_EVENTS):
    """Return the decoded JSON values of the records that `output` has for `topic`."""
    return [json.loads(value) for _, value in output.records.get(topic, [])]


def get_dead_letter_reasons(output):
    return [dead_letter["reason"] for dead_letter in parse_output(output, Topic.DEAD_LETTERS)]


def merge_outputs(outputs):
    """Return the concatenated records of `outputs`, by topic."""
    merged_output = ProcessorOutput()
    for output in outputs:
        merged_output.add_output(output)
    return merged_output.records


def snapshot_state(processor):
    """Return the header and the meter rows of a full snapshot of `processor`."""
    snapshot = processor.snapshot(SnapshotTarget.CHANGELOG, full=True)
    return snapshot.header, snapshot.entries


def detect_events(readings, **settings):
    """Return the appliance events that a new processor with `settings` publishes for `readings`."""
    batch = make_batch(make_records(readings))
    return parse_output(create_meter_processor(**settings).process(batch))


def make_kettle_readings(cadence_s=6, meter_id="m", until_s=2400):
    """Return the readings of a 150 W base load, with a 2,700 W kettle on from 1200 s to 1380 s."""
    times_s = [round(index * cadence_s, 3) for index in range(int(until_s / cadence_s))]
    return [(meter_id, time_s, 2850.0 if 1200 <= time_s < 1380 else 150.0) for time_s in times_s]


def simulate_day_readings(seed, cadence_s=30, meter_id="m"):
    """Return one day of a simulated household's readings, `cadence_s` seconds apart."""
    aggregate_w = simulate_household(seed).aggregate_w
    times_s = range(0, 86_400, cadence_s)
    return [(meter_id, time_s, float(aggregate_w[time_s // _SIMULATION_STEP_S])) for time_s in times_s]


def simulate_labelled_home(seed, days=3, labelled=("kettle",)):
    """Return a simulated household that has ground truth for the appliances named in `labelled`."""
    household = simulate_household(seed, days)
    start_ms = int(START_TIME.timestamp() * 1000)
    time_ms = start_ms + 1000 * _SIMULATION_STEP_S * np.arange(len(household.aggregate_w))
    power_by_appliance_w = {name: household.appliances_w[name].astype(np.float32) for name in labelled}
    return LabelledHome(f"simulated {seed}", time_ms, household.aggregate_w.astype(np.float32), power_by_appliance_w)


def get_state_changes(events, appliance="kettle"):
    """Return the state and the elapsed seconds of each event of `appliance`."""
    appliance_events = [event for event in events if event["appliance"] == appliance]
    return [(event["state"], to_elapsed_seconds(event["timestamp"])) for event in appliance_events]


def write_readings_csv(path, readings):
    """Write `readings` to a CSV file at `path`, and return `path`."""
    lines = [f"{meter_id},{format_timestamp(time_s)},{power_w}" for meter_id, time_s, power_w in readings]
    path.write_text("\n".join(["meter_id,timestamp,power_w", *lines, ""]))
    return path


def read_json_lines(directory, name="events.jsonl"):
    """Return the records of the JSON Lines file `name` in `directory`."""
    return [json.loads(line) for line in (directory / name).read_text().splitlines()]


def run_cli(*arguments, expect_success=True, **subprocess_options):
    """Run `wattsift` with `arguments`, and return its standard output followed by its standard error.

    The command must succeed if `expect_success` is true and fail otherwise. It must never print a traceback.
    """
    command = [*CLI_COMMAND, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=_CLI_TIMEOUT_S, **subprocess_options)
    output = result.stdout + result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == expect_success, output
    return output
