"""The contract that every driver of the meter processor must meet, and the input to check it on.

A driver turns the same records into batches in its own way. Whichever it is, the results must be the same.
"""

import json
from datetime import datetime
from functools import cache
from typing import NamedTuple

import msgspec
import numpy as np

from tests.helpers.energy_records import make_interval_record, make_register_record
from tests.helpers.factories import (
    SENSITIVE_RULES_PATH,
    create_meter_processor,
    make_batch,
    make_record,
    parse_output,
    simulate_day_readings,
)
from wattsift.schemas.alerts import Alert
from wattsift.schemas.events import ApplianceEvent
from wattsift.schemas.runs import ApplianceRun
from wattsift.schemas.topics import Topic

ENERGY_KINDS = ("intervals", "registers")
"""A table holds one kind of energy, so each has its own input."""
RESULT_TOPICS = (Topic.APPLIANCE_EVENTS, Topic.APPLIANCE_RUNS, Topic.APPLIANCE_ENERGY, Topic.ALERTS, Topic.DEAD_LETTERS)


class DriverResults(NamedTuple):
    events: list
    runs: list
    alerts: list
    rejections: list
    """The sorted (record index, reason) of each late or rejected record."""
    energy_kwh: dict
    """The latest revision of each interval, by (meter_id, start, end use)."""


@cache
def make_contract_records(energy_kind):
    """Return a simulated day of three power meters and two of `energy_kind`, with errors that a file can hold."""
    seed = 10 * ENERGY_KINDS.index(energy_kind)
    rng = np.random.default_rng(seed)
    timed_records = []
    for number, (cadence_s, start_s) in enumerate([(30, 0), (60, 0), (30, 40_000)]):
        for meter_id, time_s, watts in simulate_day_readings(seed + number, cadence_s, f"power-{number}"):
            is_in_gap = number == 1 and 30_000 < time_s < 33_000
            if time_s >= start_s and not is_in_gap:
                timed_records.append((time_s, make_record(meter_id, time_s, watts)))
    for meter_id, start_s in (("energy-0", 0), ("energy-1", 18_000)):
        register_kwh = 500.0
        for time_s in range(start_s, 86_400, 900):
            interval_kwh = round(float(rng.uniform(0.05, 0.6)), 3)
            register_kwh = round(register_kwh + interval_kwh, 3)
            if energy_kind == "intervals":
                timed_records.append(
                    (time_s + 900, make_interval_record(time_s, interval_kwh, meter_id, interval_s=900))
                )
            else:
                timed_records.append((time_s, make_register_record(time_s, register_kwh, meter_id)))
    if energy_kind == "intervals":
        correction = make_interval_record(45_000, 1.5, "energy-0", interval_s=900)
        too_long = make_interval_record(60_000, 300.0, "energy-0", interval_s=30 * 86_400)
        timed_records += [(50_001, correction), (60_001, too_long)]
    else:
        timed_records.append((60_001, make_register_record(60_001, 90_000.0, "energy-0")))  # a spike
    timed_records += [
        (9_001, make_record("power-0", 9_000, 100.0)),  # a duplicate
        (12_001, make_record("power-0", 11_005, 100.0)),  # late
        (15_001, make_record("power-0", 75_005, 100.0)),  # a timestamp outlier
        (18_001, make_record("power-1", 18_001, 1e12)),  # out of range
    ]
    return [record for _, record in sorted(timed_records, key=lambda timed_record: timed_record[0])]


@cache
def compute_reference_results(energy_kind):
    """Return the results of giving the processor all the records in one call."""
    output = create_meter_processor(rules=SENSITIVE_RULES_PATH).process(make_batch(make_contract_records(energy_kind)))
    return collect_topic_results({topic: parse_output(output, topic) for topic in RESULT_TOPICS})


def collect_topic_results(records_by_topic):
    """Return the results in decoded topic records, whose offsets must be the indices of the input records."""
    latest_revisions = {record["id"]: record for record in records_by_topic[Topic.APPLIANCE_ENERGY]}
    energy_kwh = {
        (record["meter_id"], datetime.fromisoformat(record["start"]), end_use): kwh
        for record in latest_revisions.values()
        if record["period"] == "interval"
        for end_use, kwh in record["energy_kwh"].items()
    }
    return DriverResults(
        events=msgspec.convert(records_by_topic[Topic.APPLIANCE_EVENTS], list[ApplianceEvent]),
        runs=msgspec.convert(records_by_topic[Topic.APPLIANCE_RUNS], list[ApplianceRun]),
        alerts=msgspec.convert(records_by_topic[Topic.ALERTS], list[Alert]),
        rejections=sorted((record["offset"], record["reason"]) for record in records_by_topic[Topic.DEAD_LETTERS]),
        energy_kwh=energy_kwh,
    )


def collect_table_results(events, runs, alerts, rejected, energy, first_line):
    """Return the results in lists of dictionaries and in DataFrames. `first_line` is the line of the first record."""
    energy_rows = energy.select("meter_id", "start", "appliance", "energy_kwh").rows()
    return DriverResults(
        events=msgspec.convert(events, list[ApplianceEvent]),
        runs=msgspec.convert(runs, list[ApplianceRun]),
        alerts=msgspec.convert(alerts, list[Alert]),
        rejections=sorted((line - first_line, reason) for line, reason in rejected.select("line", "reason").rows()),
        energy_kwh={(meter_id, start, end_use): kwh for meter_id, start, end_use, kwh in energy_rows if kwh},
    )


def to_rows(records):
    return [json.loads(value) for _, value in records]


def assert_meets_contract(results, energy_kind, is_flushed):
    """A driver that flushes at the end of its input also has the intervals that are still open on a topic."""
    expected = compute_reference_results(energy_kind)
    assert results.events == expected.events
    assert results.runs == expected.runs
    assert results.alerts == expected.alerts
    assert results.rejections == expected.rejections
    if not is_flushed:
        assert results.energy_kwh == expected.energy_kwh
        return
    last_start_by_meter = {meter_id: start for meter_id, start, _ in sorted(expected.energy_kwh)}
    closed_kwh = {key: kwh for key, kwh in results.energy_kwh.items() if key[1] <= last_start_by_meter[key[0]]}
    assert closed_kwh == expected.energy_kwh
    assert len(results.energy_kwh) > len(closed_kwh)
