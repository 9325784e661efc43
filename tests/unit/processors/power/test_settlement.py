"""Settled runs, settled power, and the confirmation or retraction of live events."""

from collections import Counter

import polars as pl
import pytest
from hypothesis import given, strategies

from tests.helpers.energy_records import make_forget_record
from tests.helpers.factories import (
    create_meter_processor,
    make_batch,
    make_kettle_readings,
    make_records,
    parse_output,
    read_json_lines,
    simulate_day_readings,
    to_elapsed_seconds,
    write_readings_csv,
)
from wattsift.reports.disaggregation import disaggregate
from wattsift.schemas.topics import Topic

STEP_S = 30
GRACE_S = 30
JOULES_PER_KWH = 3.6e6


def process_and_settle(readings):
    """Return the events and the runs for `readings`. A final forget request settles the runs that are pending."""
    output = create_meter_processor().process(make_batch([*make_records(readings), make_forget_record()]))
    return parse_output(output), parse_output(output, Topic.APPLIANCE_RUNS)


def select_kettle_records(records):
    return [record for record in records if record["appliance"] == "kettle"]


def test_a_kettle_run_is_confirmed_with_its_times_and_energy():
    events, runs = process_and_settle(make_kettle_readings())

    (run,) = select_kettle_records(runs)
    assert run["status"] == "confirmed"
    assert to_elapsed_seconds(run["start"]) == 1200
    assert to_elapsed_seconds(run["end"]) == 1380
    assert run["energy_kwh"] == pytest.approx(2700 * 180 / JOULES_PER_KWH, rel=0.1)
    assert run["event_id"] == select_kettle_records(events)[0]["id"]
    assert not run["cut_short"]


def test_a_kettle_run_that_lasts_an_hour_is_retracted():
    readings = [("m", time_s, 2850.0 if 1200 <= time_s < 4800 else 150.0) for time_s in range(0, 9000, 30)]

    events, runs = process_and_settle(readings)

    (on_event,) = [event for event in select_kettle_records(events) if event["state"] == "on"]
    (run,) = select_kettle_records(runs)
    assert run["status"] == "retracted"
    assert run["event_id"] == on_event["id"]
    assert run["energy_kwh"] == 0


def test_simulated_days_cover_every_run_status():
    status_and_merged_pairs = set()
    for seed in range(8):
        _, runs = process_and_settle(simulate_day_readings(seed))
        status_and_merged_pairs |= {(run["status"], bool(run["merged_into"])) for run in runs}
    expected_pairs = {("confirmed", False), ("added", False), ("retracted", False), ("retracted", True)}
    assert status_and_merged_pairs == expected_pairs


@given(
    seed=strategies.integers(0, 1000),
    cadence_s=strategies.sampled_from([7, 30, 60]),
    gap_start_s=strategies.integers(0, 80_000),
)
def test_every_live_on_event_is_confirmed_or_retracted_exactly_once(seed, cadence_s, gap_start_s):
    readings = [
        (meter_id, time_s, power_w)
        for meter_id, time_s, power_w in simulate_day_readings(seed, cadence_s)
        if not gap_start_s < time_s < gap_start_s + 900
    ]

    events, runs = process_and_settle(readings[:3000])

    settled_event_ids = Counter(run["event_id"] for run in runs if run["status"] != "added")
    on_event_ids = Counter(event["id"] for event in events if event["state"] == "on")
    assert settled_event_ids == on_event_ids
    assert len({run["id"] for run in runs}) == len(runs)
    merge_target_ids = {run["merged_into"] for run in runs} - {None}
    assert merge_target_ids <= {run["id"] for run in runs if run["status"] != "retracted"}
    assert all(to_elapsed_seconds(run["start"]) < to_elapsed_seconds(run["end"]) for run in runs)


def test_a_run_is_settled_15_to_30_minutes_after_its_end():
    readings = simulate_day_readings(2)
    batch = make_batch(make_records(readings))
    processor = create_meter_processor()
    delays_s = []
    for index, (_, time_s, _) in enumerate(readings):
        output = processor.process(batch.slice_records(index, index + 1))
        released_time_s = time_s - GRACE_S
        for run in parse_output(output, Topic.APPLIANCE_RUNS):
            delays_s.append(released_time_s - to_elapsed_seconds(run["end"]))
    assert 900 <= min(delays_s) < max(delays_s) <= 1800


def test_the_energy_of_the_runs_equals_the_integral_of_the_settled_power(tmp_path):
    day_readings = simulate_day_readings(4, cadence_s=STEP_S)
    # A gap ends the runs that are still open at the end of the day.
    readings_after_gap = [("m", 90_000 + time_s, 100.0) for time_s in range(0, 120, STEP_S)]
    disaggregate(write_readings_csv(tmp_path / "in.csv", day_readings + readings_after_gap), tmp_path)

    run_energy_kwh = Counter()
    for run in read_json_lines(tmp_path, "runs.jsonl"):
        run_energy_kwh[run["appliance"]] += run["energy_kwh"]
    day_power = pl.read_parquet(tmp_path / "power.parquet").head(len(day_readings) - 1)
    expected_energy_kwh = {
        appliance: day_power[f"{appliance}_w"].sum() * STEP_S / JOULES_PER_KWH for appliance in run_energy_kwh
    }
    assert run_energy_kwh.total() > 1
    assert run_energy_kwh == pytest.approx(expected_energy_kwh, abs=1e-4)
