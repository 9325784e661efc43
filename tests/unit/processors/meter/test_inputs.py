"""Duplicate, late, missing and invalid readings are processed identically from a topic and from a file."""

from typing import NamedTuple

import polars as pl
import pytest

from tests.helpers.energy_records import DAY_S, HOUR_S
from tests.helpers.factories import (
    START_TIME,
    create_meter_processor,
    detect_events,
    get_state_changes,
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

KETTLE_STATE_CHANGES = [("on", 1200), ("off", 1380)]
YEAR_S = 365 * DAY_S
FIRST_DATA_LINE = 2
"""The line number of the first reading in a CSV file. Line 1 is the header."""


class ProcessingResult(NamedTuple):
    events: list
    counts: dict
    """The number of readings by status: used, duplicate, late or rejected."""
    rejections: list
    """The reason and the index of each late or rejected reading."""


def process_as_topic(readings):
    processor = create_meter_processor()
    output = processor.process(make_batch(make_records(readings)))
    dead_letters = parse_output(output, Topic.DEAD_LETTERS)
    rejections = [(dead_letter["reason"], dead_letter["offset"]) for dead_letter in dead_letters]
    return ProcessingResult(parse_output(output), dict(processor.counts), rejections)


def process_as_file(readings, directory):
    summary = disaggregate(write_readings_csv(directory / "in.csv", readings), directory)
    rejected_rows = pl.read_csv(directory / "refused.csv").rows()
    rejections = [(reason, line_number - FIRST_DATA_LINE) for line_number, reason, _ in rejected_rows]
    return ProcessingResult(read_json_lines(directory), summary.counts, rejections)


@pytest.fixture(params=["topic", "file"])
def process_readings(request, tmp_path):
    """Return a function that processes readings as a topic or a file, and asserts that each reading is counted once."""

    def process_and_check_counts(readings):
        result = process_as_topic(readings) if request.param == "topic" else process_as_file(readings, tmp_path)
        assert sum(result.counts.values()) == len(readings)
        return result

    return process_and_check_counts


def make_readings_with_gap():
    """Return kettle readings with a gap from 1320 s, when the kettle is on, to 3000 s."""
    readings = make_kettle_readings(until_s=4000)
    return [(meter_id, time_s, power_w) for meter_id, time_s, power_w in readings if not 1320 < time_s < 3000]


def subtract_generation(readings, generation_w):
    return [(meter_id, time_s, power_w - generation_w) for meter_id, time_s, power_w in readings]


@pytest.mark.parametrize("cadence_s", [1, 2.5, 6, 8, 10, 30, 45, 60])
def test_a_kettle_is_detected_within_a_minute_at_any_cadence(process_readings, cadence_s):
    events = process_readings(make_kettle_readings(cadence_s)).events

    (first_state, on_time_s), (second_state, off_time_s) = get_state_changes(events)
    tolerance_s = max(30, cadence_s)
    assert (first_state, second_state) == ("on", "off")
    assert abs(on_time_s - 1200) <= tolerance_s
    assert abs(off_time_s - 1380) <= tolerance_s
    for event in events:
        detection_delay_s = to_elapsed_seconds(event["detected_at"]) - to_elapsed_seconds(event["timestamp"])
        assert 0 <= detection_delay_s <= 60
    on_event = next(event for event in events if event["appliance"] == "kettle")
    assert on_event["power_w"] == pytest.approx(2700, rel=0.15)


def test_a_duplicate_reading_is_used_once(process_readings):
    readings = make_kettle_readings()
    result = process_readings([reading for reading in readings for _ in range(2)])
    assert result.events == detect_events(readings)
    assert result.counts == {"used": len(readings), "duplicate": len(readings), "late": 0, "rejected": 0}


@pytest.mark.parametrize("cadence_s", [6, 30])
def test_readings_swapped_within_the_grace_period_produce_the_same_events(process_readings, cadence_s):
    readings = simulate_day_readings(1, cadence_s)
    swapped_readings = readings.copy()
    swapped_readings[0::2] = readings[1::2]
    swapped_readings[1::2] = readings[0::2]

    result = process_readings(swapped_readings)

    assert result.events
    assert result.events == detect_events(readings)
    assert result.counts["used"] == len(readings)


def test_a_reading_after_the_grace_period_is_late_and_changes_no_event(process_readings):
    readings = make_kettle_readings()
    result = process_readings([*readings[:210], ("m", 1001, 9000.0), *readings[210:]])
    assert result.events == detect_events(readings)
    assert result.rejections == [("late", 210)]
    assert result.counts["late"] == 1


def test_a_cadence_slightly_over_a_minute_is_not_a_gap(process_readings):
    events = process_readings(make_kettle_readings(cadence_s=60.001)).events
    assert [state for state, _ in get_state_changes(events)] == ["on", "off"]


def test_the_power_of_a_report_on_change_sensor_is_forward_filled(process_readings):
    readings = make_kettle_readings()
    sparse_readings = [
        (meter_id, time_s, power_w) for meter_id, time_s, power_w in readings if time_s % 300 == 0 or time_s == 1380
    ]
    assert get_state_changes(process_readings(sparse_readings).events) == KETTLE_STATE_CHANGES
    assert get_state_changes(detect_events(readings)) == KETTLE_STATE_CHANGES


def test_a_gap_during_a_run_sets_the_state_to_unknown_instead_of_off(process_readings):
    events = process_readings(make_readings_with_gap()).events
    assert get_state_changes(events) == [("on", 1200), ("unknown", 1320)]


def test_the_power_table_has_no_rows_in_a_gap(tmp_path):
    disaggregate(write_readings_csv(tmp_path / "in.csv", make_readings_with_gap()), tmp_path)
    timestamps = pl.read_parquet(tmp_path / "power.parquet")["timestamp"]
    times_s = (timestamps - START_TIME).dt.total_seconds().to_list()
    assert times_s == [*range(0, 1320, 30), *range(3000, 3960, 30)]


@pytest.mark.parametrize("outlier_index", [0, 1, 205])
@pytest.mark.parametrize(
    ("outlier_time_s", "expected_reason"),
    [(73 * YEAR_S, "bad_timestamp"), (-56 * YEAR_S, "bad_timestamp"), (DAY_S, "stray_timestamp")],
)
def test_a_timestamp_outlier_is_rejected_and_does_not_affect_other_readings(
    process_readings, outlier_time_s, expected_reason, outlier_index
):
    readings = make_kettle_readings()
    result = process_readings([*readings[:outlier_index], ("m", outlier_time_s, 150.0), *readings[outlier_index:]])
    assert result.events == detect_events(readings)
    assert result.rejections == [(expected_reason, outlier_index)]
    assert result.counts["used"] == len(readings)


def test_negative_power_from_export_is_accepted(process_readings):
    result = process_readings(subtract_generation(make_kettle_readings(), generation_w=1500))
    assert get_state_changes(result.events) == KETTLE_STATE_CHANGES
    assert result.rejections == []


def test_appliance_power_is_non_negative_and_sums_to_at_most_the_import(tmp_path):
    readings = subtract_generation(simulate_day_readings(2), generation_w=400)
    disaggregate(write_readings_csv(tmp_path / "in.csv", readings), tmp_path)

    power_table = pl.read_parquet(tmp_path / "power.parquet")
    appliance_power_w = power_table.select(pl.col("^.*_w$").exclude("aggregate_w")).to_numpy()
    import_w = power_table["aggregate_w"].clip(lower_bound=0).to_numpy()
    assert power_table["aggregate_w"].min() < 0
    assert 0 <= appliance_power_w.min() < 1000 < appliance_power_w.max()
    assert (appliance_power_w.sum(axis=1) <= import_w + 0.01).all()


def test_hours_of_zero_power_produce_no_event_or_rejection(process_readings):
    result = process_readings([("m", time_s, 0.0) for time_s in range(0, 40_000, 30)])
    assert result.events == []
    assert result.rejections == []


@pytest.mark.parametrize("invalid_power", [float("nan"), float("inf"), None, "high", 1e30])
def test_an_invalid_power_is_rejected_and_changes_no_event(process_readings, invalid_power):
    readings = make_kettle_readings()
    result = process_readings([*readings[:205], ("m", 1225, invalid_power), *readings[205:]])
    assert result.events == detect_events(readings)
    assert [index for _, index in result.rejections] == [205]
    assert result.counts["rejected"] == 1


def test_quarter_hourly_power_produces_no_event(process_readings):
    result = process_readings([("m", 900 * index, 2850.0 if index % 5 == 0 else 150.0) for index in range(200)])
    assert result.events == []
    assert result.rejections == []


def test_the_standby_power_of_a_washing_machine_with_a_delayed_start_is_not_a_run(process_readings):
    readings = []
    for time_s in range(0, 30_000, 10):
        standby_w = 2 + time_s * 7 % 19 if time_s > HOUR_S else 0  # fluctuates between 2 W and 20 W
        readings.append(("m", time_s, 150.0 + standby_w))
    assert get_state_changes(process_readings(readings).events, "washing_machine") == []
