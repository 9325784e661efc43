"""Register readings are converted to intervals, and resets, rollovers and outliers add no energy."""

import numpy as np
import pytest
from hypothesis import given, strategies

from tests.helpers.energy_balance import DATES_BEFORE_DST_TRANSITIONS, SEEDS, TIMEZONES, assert_energy_conserved
from tests.helpers.energy_records import (
    DAY_S,
    get_latest_revisions,
    make_forget_record,
    make_register_record,
    process_records,
    sum_energy,
)
from tests.helpers.factories import get_dead_letter_reasons, to_elapsed_seconds


@given(SEEDS, TIMEZONES, DATES_BEFORE_DST_TRANSITIONS, strategies.sampled_from([10, 900, 3600]))
def test_energy_is_conserved_across_gaps_zero_values_and_late_readings(seed, timezone, date, step_s):
    rng = np.random.default_rng(seed)
    reading_count = 400
    times_s = (
        to_elapsed_seconds(f"{date}T00:00Z") + step_s * rng.choice([1, 60], reading_count, p=[0.99, 0.01]).cumsum()
    )
    true_kwh = 4000 + rng.uniform(0, step_s / 1000, (2, reading_count)).cumsum(axis=1).round(3)
    is_zeroed = rng.random(reading_count) < 0.03
    is_zeroed[[0, -1]] = False
    import_kwh, export_kwh = np.where(is_zeroed, 0, true_kwh)
    delays_s = rng.choice([0, 5.5 * step_s], reading_count, p=[0.9, 0.1])
    delays_s[0] = 0
    records = [
        make_register_record(int(times_s[index]), import_kwh[index], export_register_kwh=export_kwh[index])
        for index in np.argsort(times_s + delays_s)
    ]

    output = process_records([*records, make_forget_record()], timezone=timezone)

    expected_import_kwh, expected_export_kwh = true_kwh[:, -1] - true_kwh[:, 0]
    assert_energy_conserved(output, expected_import_kwh, expected_export_kwh)


@pytest.mark.parametrize(
    ("register_values", "expected_kwh", "rejected_count"),
    [
        ([500, 501, 0, 0, 502, 503], 3, 2),
        ([5, 6, 0, 7], 2, 1),
        ([500, 501, 500.999, 501, 502], 2, 0),
        ([99_998, 99_999.5, 0.5, 2], 4, 0),
        ([99_998, 99_999, 0, 1, 2], 4, 1),
        ([99_990, 99_991, 0, 99_992], 2, 1),
        ([500, 501, 0, 1, 2], 3, 1),
        ([500, 501, 73_000, 73_001, 73_002], 3, 1),
        ([500, 501, 999_999, 999_999, 502], 2, 2),
        ([0, 12_345, 12_346], 1, 1),
        ([1000, 1500, 2000, 2500], 1500, 2),
        ([1200, 1201, 0, 5300, 5301], 2, 2),
        ([1200, 1201, 65_535, 99_999, 1202], 2, 2),
    ],
    ids=str,
)
def test_resets_rollovers_and_outliers_add_no_energy(register_values, expected_kwh, rejected_count):
    records = [
        make_register_record(900 * quarter_index, float(register_kwh))
        for quarter_index, register_kwh in enumerate(register_values)
    ]
    output = process_records(records)
    assert sum_energy(get_latest_revisions(output)) == pytest.approx(expected_kwh)
    assert get_dead_letter_reasons(output) == ["bad_register"] * rejected_count


@pytest.mark.parametrize("register_values", [[9480, 9490, 9500, 4, 14], [0, 900, 910, 920, 930]])
def test_a_daily_register_that_is_replaced_or_starts_at_zero_adds_no_energy(register_values):
    records = [
        make_register_record(DAY_S * day_index, float(register_kwh))
        for day_index, register_kwh in enumerate(register_values)
    ]
    assert sum_energy(get_latest_revisions(process_records(records))) == 30


def test_intervals_are_independent_of_the_arrival_order():
    def compute_intervals(records):
        intervals = get_latest_revisions(process_records(records))
        return [(interval["id"], interval["end"], interval["import_kwh"]) for interval in intervals]

    ordered_records = [make_register_record(1800 * index, 100 + index * index / 64) for index in range(30)]
    arrival_order = [1, 0, *range(2, 10), *range(13, 30), 11, 10, 12, 12]
    shuffled_records = [ordered_records[index] for index in arrival_order]
    assert compute_intervals(shuffled_records) == compute_intervals(ordered_records)
