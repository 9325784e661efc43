"""Daily totals and costs are computed in the local time zone."""

import pytest

from tests.helpers.energy_records import (
    DAY_S,
    HOUR_S,
    get_latest_revisions,
    make_interval_record,
    make_power_record,
    make_register_record,
    process_records,
)
from tests.helpers.factories import create_meter_processor, to_elapsed_seconds
from wattsift.processors.core.processor import SnapshotTarget


@pytest.mark.parametrize(("date", "length_h"), [("2026-03-29", 23), ("2026-10-25", 25)])
@pytest.mark.parametrize("reading_kind", ["power", "intervals", "register"])
def test_a_day_with_a_dst_transition_is_fully_covered(date, length_h, reading_kind):
    start_s = to_elapsed_seconds(f"{date}T00:00Z") - DAY_S
    records_by_kind = {
        "power": [make_power_record(start_s, [1000] * 4000)],
        "intervals": [make_interval_record(start_s + 1800 * index, 0.5) for index in range(130)],
        "register": [
            make_register_record(start_s + HOUR_S * hour_index, 70.0 + hour_index) for hour_index in range(65)
        ],
    }

    output = process_records(records_by_kind[reading_kind], timezone="Europe/London")

    (daily_record,) = [
        daily_record for daily_record in get_latest_revisions(output, "day") if daily_record["date"] == date
    ]
    assert daily_record["import_kwh"] == length_h
    assert daily_record["covered_s"] == length_h * HOUR_S
    assert daily_record["revision"] == 0


def test_export_is_reported_separately_and_does_not_lower_always_on():
    daily_profile_kwh = [0.1] * 16 + [0.001] + [-1.0] * 14 + [0.1] * 17
    records = [
        make_interval_record(0, daily_profile_kwh * 2, interval_s=1800),
        make_interval_record(2 * DAY_S, 0.05, export_kwh=0.25, interval_s=1800),
    ]

    output = process_records(records)

    second_daily_record = get_latest_revisions(output, "day")[1]
    assert second_daily_record["export_kwh"] == 14
    assert second_daily_record["energy_kwh"] == {"always_on": 3.301}
    last_interval = get_latest_revisions(output)[-1]
    assert last_interval["import_kwh"] == 0.05
    assert last_interval["export_kwh"] == 0.25


def test_the_price_depends_on_the_local_time_weekday_and_month():
    tariff_periods = [
        {"hours": "23:00-07:00", "price_per_kwh": 0.1},
        {"hours": "16:30-19:00", "days": ["Friday"], "price_per_kwh": 1},
        {"months": [12], "price_per_kwh": 9},
    ]
    record = make_interval_record(to_elapsed_seconds("2026-10-22T23:00Z"), [1.0] * 73, interval_s=HOUR_S)

    output = process_records(
        [record], timezone="Europe/London", tariff={"price_per_kwh": 0.3, "periods": tariff_periods}
    )

    daily_costs = [sum(daily_record["cost"].values()) for daily_record in get_latest_revisions(output, "day")]
    assert daily_costs == pytest.approx([0.8 + 13.5 * 0.3 + 2.5, 0.8 + 16 * 0.3, 0.9 + 16 * 0.3])


def test_a_correction_after_a_tariff_change_retracts_the_old_cost():
    old_processor = create_meter_processor(tariff={"price_per_kwh": 0.1})
    new_processor = create_meter_processor(tariff={"price_per_kwh": 0.4})
    process_records([make_interval_record(0, [10.0] + [1.0] * 23, interval_s=HOUR_S)], old_processor)
    new_processor.migrate_state(old_processor.snapshot(SnapshotTarget.CHANGELOG, full=True))

    output = process_records([make_interval_record(0, 1.0, interval_s=HOUR_S)], new_processor)

    (daily_record,) = get_latest_revisions(output, "day")
    assert sum(daily_record["cost"].values()) == pytest.approx(2.3 + 0.4)
