"""Late, duplicate, corrected and overlapping intervals are each counted once."""

import numpy as np
import pytest
from hypothesis import given, strategies

from tests.helpers.energy_balance import DATES_BEFORE_DST_TRANSITIONS, SEEDS, TIMEZONES, assert_energy_conserved
from tests.helpers.energy_records import (
    DAY_S,
    HOUR_S,
    get_latest_revisions,
    make_forget_record,
    make_interval_record,
    make_register_record,
    process_records,
    sum_energy,
)
from tests.helpers.factories import create_meter_processor, get_dead_letter_reasons, parse_output, to_elapsed_seconds
from wattsift.schemas.topics import Topic


@given(
    SEEDS,
    TIMEZONES,
    DATES_BEFORE_DST_TRANSITIONS,
    strategies.sampled_from([900, 1800, 3600]),
    strategies.booleans(),
    strategies.sampled_from(["start", "end"]),
)
def test_energy_is_conserved_across_gaps_corrections_and_dst_transitions(
    seed, timezone, date, interval_s, is_length_declared, interval_stamp
):
    rng = np.random.default_rng(seed)
    is_present = rng.random(4 * DAY_S // interval_s) > 0.1
    times_s = to_elapsed_seconds(f"{date}T00:00Z") + interval_s * np.flatnonzero(is_present)
    sent_times_s = np.concatenate([times_s, rng.choice(times_s, 40)])
    delays_s = rng.choice([0, 2 * interval_s, 70 * HOUR_S], len(sent_times_s), p=[0.8, 0.1, 0.1])
    readings = [
        (float(sent_times_s[index]), float(rng.choice([-0.3, 0, 0.125, 4.5], p=[0.1, 0.1, 0.3, 0.5])))
        for index in np.argsort(sent_times_s + delays_s)
    ]
    extra_fields = {"interval_s": interval_s} if is_length_declared else {}
    records = [make_interval_record(time_s, energy_kwh, **extra_fields) for time_s, energy_kwh in readings]

    output = process_records([*records, make_forget_record()], timezone=timezone, interval_stamp=interval_stamp)

    latest_kwh = np.array(list(dict(readings).values()))
    assert get_dead_letter_reasons(output) == []
    assert len(get_latest_revisions(output)) == len(times_s)
    assert_energy_conserved(output, latest_kwh[latest_kwh > 0].sum(), -latest_kwh[latest_kwh < 0].sum())


def test_a_correction_three_days_late_revises_its_interval_and_its_day():
    processor = create_meter_processor()
    original_output = process_records(
        [make_interval_record(900 * quarter_index, 0.25) for quarter_index in range(289)], processor
    )

    revised_output = process_records([make_interval_record(0, 1.25), make_interval_record(900, 0.25)], processor)

    for period, expected_kwh in (("interval", 1.25), ("day", 25)):
        original_record = get_latest_revisions(original_output, period)[0]
        (revised_record,) = get_latest_revisions(revised_output, period)
        assert revised_record["id"] == original_record["id"]
        assert revised_record["import_kwh"] == expected_kwh
        assert revised_record["revision"] > original_record["revision"]
    assert processor.counts["duplicate"] == 1

    # Eleven more intervals evict interval 0, so a correction of interval 0 is rejected as late.
    records = [make_interval_record(900 * quarter_index, 0.25) for quarter_index in (*range(289, 300), 0)]
    assert get_dead_letter_reasons(process_records(records, processor)) == ["late"]


def test_intervals_with_end_timestamps_are_assigned_to_the_day_of_their_start():
    records = [make_interval_record(1800 * (index + 1), 1.0 + index // 48) for index in range(96)]
    daily_records = get_latest_revisions(process_records(records, interval_stamp="end"), "day")
    assert [daily_record["import_kwh"] for daily_record in daily_records] == [48, 96]


@pytest.mark.parametrize(("make_reading", "hourly_increase"), [(make_interval_record, 0), (make_register_record, 1)])
@pytest.mark.parametrize(
    "outlier_s", [to_elapsed_seconds("2099-01-01T00:00Z"), to_elapsed_seconds("1970-01-01T00:00Z"), 700 * DAY_S]
)
def test_a_timestamp_in_the_wrong_year_affects_no_other_reading(make_reading, hourly_increase, outlier_s):
    records = [make_reading(HOUR_S * hour_index, 1.0 + hour_index * hourly_increase) for hour_index in range(50)]
    records.insert(20, make_reading(outlier_s, 20.5))
    daily_records = get_latest_revisions(process_records(records), "day")
    assert [daily_record["import_kwh"] for daily_record in daily_records] == [24, 24]


def test_intervals_resent_with_jitter_or_at_hourly_resolution_count_once():
    records = [
        make_interval_record(0, [0.25] * 8, interval_s=900),
        make_interval_record(1, [0.25] * 8, interval_s=900),
        make_interval_record(0, [1.5, 1.0], interval_s=HOUR_S),
    ]
    assert sum_energy(get_latest_revisions(process_records(records))) == 2.5


@pytest.mark.parametrize("interval_stamp", ["start", "end"])
@pytest.mark.parametrize("quarters", [[0, 1, 2, 3], [1, 2], [0, 3]])
def test_a_longer_interval_is_prorated_over_the_covered_shorter_intervals(interval_stamp, quarters):
    processor = create_meter_processor(interval_stamp=interval_stamp)
    stamp_offset = 1 if interval_stamp == "end" else 0
    quarter_records = [
        make_interval_record(900 * (quarter_index + stamp_offset), 2.0, interval_s=900) for quarter_index in quarters
    ]
    hour_record = make_interval_record(HOUR_S * stamp_offset, 2.0, interval_s=HOUR_S)

    intervals = get_latest_revisions(process_records([*quarter_records, hour_record, hour_record], processor))

    mean_kw = [interval["import_kwh"] * HOUR_S / interval["covered_s"] for interval in intervals]
    assert mean_kw == pytest.approx([2.0] * len(intervals))
    assert sum_energy(intervals) == 2
    assert sum_energy(intervals, "covered_s") == HOUR_S
    assert processor.counts["duplicate"] == 1


def test_prorating_a_long_interval_revises_each_shorter_interval_once():
    processor = create_meter_processor()
    energy_kwh = [0.005] * 4 + (np.linspace(3, 11, 240) / 60).tolist()
    process_records([make_interval_record(0, energy_kwh, interval_s=60)], processor)

    output = process_records([make_interval_record(240, sum(energy_kwh[4:]), interval_s=4 * HOUR_S)], processor)

    assert len(parse_output(output, Topic.APPLIANCE_ENERGY)) == 240
    assert len(get_latest_revisions(output)) == 240


def test_an_interval_that_overlaps_evicted_intervals_is_late():
    records = [
        make_interval_record(300, [0.1] * 360, interval_s=300),
        make_interval_record(DAY_S, 28.8, interval_s=DAY_S),
    ]
    output = process_records(records, interval_stamp="end")
    assert get_dead_letter_reasons(output) == ["late"]
    assert sum_energy(get_latest_revisions(output)) == pytest.approx(36)


def test_register_readings_from_an_interval_meter_are_rejected():
    records = []
    for quarter_index in range(4):
        records.append(make_interval_record(900 * quarter_index, 1.0))
        records.append(make_register_record(900 * quarter_index, 50.0 + quarter_index))
    output = process_records(records)
    assert sum_energy(get_latest_revisions(output)) == 4
    assert get_dead_letter_reasons(output) == ["bad_register"] * 4
