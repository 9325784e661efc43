from datetime import UTC, datetime
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.factories import create_meter_processor, make_batch, make_record, make_records, parse_output
from tests.helpers.sales_driver import SalesProcessorDriver
from wattsift.models.sales.simulation import simulate_sales
from wattsift.processors.core.processor import SnapshotTarget
from wattsift.schemas.topics import Topic

DAY_S = 86_400
# The starts of months in 2026, in seconds from the factories' start time.
MARCH_S = -3 * DAY_S
APRIL_S = 28 * DAY_S
MAY_S = APRIL_S + 30 * DAY_S


def make_energy_record(meter_id, start_s, energy_kwh, **fields):
    return make_record(meter_id, start_s, None, energy_kwh=energy_kwh, **fields)


def make_hourly_record(meter_id, start_s, stop_s, hourly_kwh=1.0, **fields):
    hour_count = (stop_s - start_s) // 3600
    return make_energy_record(meter_id, start_s, [hourly_kwh] * hour_count, interval_s=3600, **fields)


def process_readings(records, partition=0, **settings):
    """Return a new meter processor that has processed `records`."""
    processor = create_meter_processor(partition, **settings)
    processor.process(make_batch(records))
    return processor


def compute_metered_features(*meter_processors, **settings):
    """Return the features by month that a new sales processor publishes for the totals of `meter_processors`."""
    return SalesProcessorDriver(**settings).collect_metered_totals(*meter_processors).get_features_by_month()


def select_fields(row, *field_names):
    return {name: row[name] for name in field_names}


def test_weather_and_gdp_are_joined_by_month():
    driver = SalesProcessorDriver()
    weather_records = [
        {"region": "KR", "date": f"2026-02-{day_of_month:02}", "mean_temp_c": 26 if day_of_month == 1 else 10}
        for day_of_month in range(1, 29)
    ]
    gdp_records = [{"region": "KR", "period": "2026", "gdp": 1}, {"region": "KR", "period": "2026-Q1", "gdp": 2}]
    driver.send_inputs(weather_records, Topic.DAILY_WEATHER)
    driver.send_inputs(gdp_records, Topic.ECONOMIC_INDICATORS)
    february_features = driver.advance_clock().get_features_by_month()["2026-02"]
    expected_fields = {"cdd": 2, "hdd": 27 * 8, "gdp": 2, "holidays": 3, "sales_mwh": None}
    assert select_fields(february_features, *expected_fields) == expected_fields


def test_metered_month_closes_after_the_delay_and_extends_the_billed_history():
    driver = SalesProcessorDriver(int(datetime(2026, 4, 1, 1, tzinfo=UTC).timestamp() * 1000))
    driver.send_inputs(simulate_sales("all", 2023 * 12 + 2, 36))
    driver.collect_metered_totals(process_readings([make_hourly_record("m", MARCH_S, APRIL_S, 70_000.0)]))
    assert not driver.get_features_by_month()["2026-03"]["closed"]

    march_features = driver.advance_clock(3 * DAY_S).get_features_by_month()["2026-03"]
    assert march_features["source"] == "metered"
    assert march_features["sales_mwh"] == pytest.approx(52_080)
    assert [forecast["origin"] for forecast in driver.get_forecasts()] == ["2026-03", "2026-04"]


def test_metered_sales_of_a_customer_subset_are_ignored_until_a_billed_month_calibrates_them():
    driver = SalesProcessorDriver()
    driver.send_inputs([{"region": "all", "month": "2026-02", "sales_mwh": 500}])
    driver.collect_metered_totals(process_readings([make_hourly_record("m", MARCH_S, MAY_S)]))
    assert driver.get_features_by_month()["2026-04"]["sales_mwh"] is None

    driver.send_inputs([{"region": "all", "month": "2026-03", "sales_mwh": 744}])
    assert driver.advance_clock().get_features_by_month()["2026-04"]["sales_mwh"] == pytest.approx(720)


def test_missing_meters_lower_the_coverage_and_not_the_sales():
    stop_times_s = [MAY_S] * 8 + [APRIL_S, APRIL_S + 15 * DAY_S]
    records = [make_hourly_record(f"m{index}", MARCH_S, stop_s) for index, stop_s in enumerate(stop_times_s)]
    meter_processors = [process_readings(records[:5]), process_readings(records[5:], partition=1)]
    april_features = compute_metered_features(*meter_processors)["2026-04"]
    expected_fields = {"meters": 10, "coverage": 0.85, "metered_mwh": 6.12, "sales_mwh": 7.2}
    assert select_fields(april_features, *expected_fields) == expected_fields
    assert compute_metered_features(process_readings(records), min_coverage=0.9)["2026-04"]["sales_mwh"] is None


def test_duplicates_count_once_and_corrections_revise_the_month():
    driver = SalesProcessorDriver()
    meter_processor = process_readings([make_hourly_record("m", MARCH_S, APRIL_S + DAY_S)])
    original_features = driver.collect_metered_totals(meter_processor).get_features_by_month()["2026-03"]
    assert original_features["metered_mwh"] == 0.744

    duplicate_record = make_energy_record("m", APRIL_S - 3600, 1.0)
    correction_record = make_energy_record("m", APRIL_S - 7200, -2.0)
    late_correction_record = make_energy_record("m", MARCH_S, 9.0)
    output = meter_processor.process(make_batch([duplicate_record, correction_record, late_correction_record]))
    revised_features = driver.collect_metered_totals(meter_processor).get_features_by_month()["2026-03"]
    expected_fields = {
        "id": original_features["id"],
        "revision": 2,
        "coverage": 1,
        "metered_mwh": 0.743,
        "exported_mwh": 0.002,
    }
    assert select_fields(revised_features, *expected_fields) == expected_fields
    assert [dead_letter["reason"] for dead_letter in parse_output(output, Topic.DEAD_LETTERS)] == ["late"]
    assert meter_processor.counts == {"used": 769, "duplicate": 1, "late": 1, "rejected": 0}


def test_months_follow_the_regions_time_zone_across_a_dst_change():
    settings = {"region_timezones": {"uk": "Europe/London"}}
    records = [
        make_hourly_record("m", MARCH_S, APRIL_S + DAY_S, region="uk"),
        make_hourly_record("n", MARCH_S, APRIL_S + DAY_S, 2.0),
    ]
    driver = SalesProcessorDriver(**settings).collect_metered_totals(process_readings(records, **settings))
    rows = parse_output(driver.published_output, Topic.MONTHLY_FEATURES)
    march_features = {row["region"]: (row["metered_mwh"], row["coverage"]) for row in rows if row["month"] == "2026-03"}
    assert march_features == {"uk": (0.743, 1), "all": (1.488, 1)}


def test_power_readings_are_integrated_over_the_time_they_cover():
    times_s = [*range(0, 3601, 30), *range(7200, 7500, 30)]
    fast_records = make_records(("m", time_s, 1000.0 if time_s < 3600 else 0.0) for time_s in times_s)
    slow_record = make_record("slow", 0, [2000.0, 2000.0], interval_s=1800)
    assert compute_metered_features(process_readings([*fast_records, slow_record]))["2026-03"]["metered_mwh"] == 0.003


@given(
    readings=st.lists(
        st.tuples(st.sampled_from("abc"), st.integers(0, 200), st.integers(-50, 900)), min_size=1, max_size=120
    ),
    restart_indices=st.lists(st.integers(0, 120), max_size=4),
)
def test_totals_equal_the_sum_of_the_last_values_for_any_batching_and_restarts(readings, restart_indices):
    first_april_slot_index = 100
    start_s = APRIL_S - first_april_slot_index * 900
    batch = make_batch(
        [
            make_energy_record(meter_id, start_s + 900 * slot_index, energy_wh / 1000, interval_s=900)
            for meter_id, slot_index, energy_wh in readings
        ]
    )
    restarted_processor = create_meter_processor()
    for start_index, stop_index in pairwise([0, *sorted(restart_indices), None]):
        restarted_processor.process(batch.slice_records(start_index, stop_index))
        snapshot = restarted_processor.snapshot(SnapshotTarget.CHANGELOG, full=True)
        restarted_processor = create_meter_processor()
        restarted_processor.restore(snapshot)
    uninterrupted_processor = create_meter_processor()
    uninterrupted_processor.process(batch)
    assert uninterrupted_processor.snapshot(SnapshotTarget.CHANGELOG, full=True).entries == snapshot.entries

    last_import_wh = {(meter_id, slot_index): max(energy_wh, 0) for meter_id, slot_index, energy_wh in readings}
    expected_wh = {"2026-03": 0, "2026-04": 0}
    for (_, slot_index), energy_wh in last_import_wh.items():
        expected_wh["2026-03" if slot_index < first_april_slot_index else "2026-04"] += energy_wh
    features_by_month = compute_metered_features(restarted_processor)
    for month, energy_wh in expected_wh.items():
        metered_mwh = features_by_month[month]["metered_mwh"] if month in features_by_month else 0
        assert metered_mwh == pytest.approx(energy_wh / 1e6, abs=1e-8)


def test_totals_survive_a_change_of_settings():
    batch = make_batch([make_energy_record("m", hour_index * 3600, 1.0) for hour_index in range(20)])
    old_processor = create_meter_processor()
    old_processor.process(batch.slice_records(0, 10))
    snapshot = old_processor.snapshot(SnapshotTarget.CHANGELOG, full=True)

    new_processor = create_meter_processor(grace_s=5)
    warm_up_batch = batch.slice_records(4, 10)
    new_processor.process(warm_up_batch)
    new_processor.migrate_state(snapshot)
    new_processor.process(batch.slice_records(8))
    new_processor.reconcile_outputs(snapshot, {})
    assert compute_metered_features(old_processor, new_processor)["2026-03"]["metered_mwh"] == 0.02


def test_dst_changes_and_repartitioned_meters_do_not_raise_the_expected_meter_count():
    def make_daily_record(meter_index, first_day_index, day_count):
        # Daylight saving time starts on March 29, so later midnights are an hour earlier in UTC.
        midnights_s = [
            day_index * DAY_S - (3600 if day_index > 28 else 0)
            for day_index in range(first_day_index, first_day_index + day_count)
        ]
        return make_energy_record(f"m{meter_index}", MARCH_S, [10.0] * day_count, offsets_s=midnights_s)

    settings = {"timezone": "Europe/London"}
    old_records = [make_daily_record(index, 0, 61 if index < 50 else 45) for index in range(100)]
    moved_records = [make_daily_record(index, 45, 16) for index in range(50, 100)]
    features_by_month = compute_metered_features(
        process_readings(old_records, **settings), process_readings(moved_records, partition=1, **settings), **settings
    )
    assert [(row["meters"], row["sales_mwh"]) for row in features_by_month.values()] == [(100, 31), (100, 30)]
