import msgspec
import numpy as np
import pytest

from tests.helpers.factories import RECEIVED_MS
from tests.helpers.sales_driver import SalesProcessorDriver
from wattsift.models.sales.simulation import simulate_sales
from wattsift.processors.core.processor import ProcessorOutput, SnapshotTarget
from wattsift.schemas.times import DAY_MS
from wattsift.schemas.topics import Topic

JANUARY_2020 = 2020 * 12


def get_origins_and_revisions(forecasts):
    return [(forecast["origin"], forecast["revision"]) for forecast in forecasts]


def test_a_forecast_is_published_for_the_history_and_for_each_new_month_or_correction():
    driver = SalesProcessorDriver()
    bills = simulate_sales("north", JANUARY_2020, 61)
    driver.send_inputs(bills[:60])
    assert driver.advance_clock(5).get_forecasts() == []
    driver.advance_clock().send_inputs(bills[:60])
    driver.advance_clock().send_inputs(bills[60:])
    driver.advance_clock().send_inputs([msgspec.structs.replace(bills[3], sales_mwh=41_000.0)])

    forecasts = driver.advance_clock().advance_clock().get_forecasts()
    assert get_origins_and_revisions(forecasts) == [("2025-01", 1), ("2025-02", 2), ("2025-02", 3)]
    assert len({forecast["input_version"] for forecast in forecasts}) == 3
    assert [month["month"] for month in forecasts[0]["months"][::23]] == ["2025-01", "2026-12"]
    features_by_month = driver.get_features_by_month()
    assert features_by_month["2020-04"]["revision"] == 2
    assert features_by_month["2020-05"]["revision"] == 1
    assert driver.processor.punctuate(driver.now_ms + 999 * DAY_MS).records == {}


def test_no_second_tick_is_emitted_while_one_is_pending():
    driver = SalesProcessorDriver()
    driver.send_inputs(simulate_sales("north", JANUARY_2020, 1))
    driver.now_ms += DAY_MS
    first_output = driver.processor.punctuate(driver.now_ms)
    assert len(first_output.records[Topic.REGION_NEWS]) == 1
    assert driver.processor.punctuate(driver.now_ms).records == {}

    driver.consume_output(first_output)
    driver.send_inputs(simulate_sales("north", JANUARY_2020 + 1, 1))
    assert list(driver.advance_clock().get_features_by_month()) == ["2020-01", "2020-02"]


def test_region_that_cannot_be_forecast_produces_one_dead_letter_and_blocks_no_other_region():
    driver = SalesProcessorDriver()
    for _ in range(2):
        driver.send_inputs(simulate_sales("new", 2025 * 12, 5) + simulate_sales("old", JANUARY_2020, 65))
        driver.advance_clock()
    assert [forecast["region"] for forecast in driver.get_forecasts()] == ["old"]
    [dead_letter] = driver.get_dead_letters()
    assert dead_letter["detail"].startswith("new: It has 5 month(s)")


def test_region_whose_fit_fails_blocks_no_other_region():
    driver = SalesProcessorDriver()
    tiny_bills = [msgspec.structs.replace(bill, sales_mwh=1e-305) for bill in simulate_sales("odd", JANUARY_2020, 60)]
    driver.send_inputs(tiny_bills + simulate_sales("north", JANUARY_2020, 60))
    with np.errstate(all="ignore"):
        driver.advance_clock()
    assert [forecast["region"] for forecast in driver.get_forecasts()] == ["north"]


def test_month_billed_before_its_end_is_rejected_as_partial():
    driver = SalesProcessorDriver(RECEIVED_MS - 5 * DAY_MS)
    driver.send_inputs(simulate_sales("north", 2023 * 12 + 5, 36))
    driver.advance_clock().advance_clock(30 * 86_400)
    assert [forecast["origin"] for forecast in driver.get_forecasts()] == ["2026-05"]
    assert [dead_letter["reason"] for dead_letter in driver.get_dead_letters()] == ["part_month"]


def test_region_beyond_the_limit_is_rejected(monkeypatch):
    monkeypatch.setattr("wattsift.processors.sales.processor.MAX_REGIONS", 2)
    driver = SalesProcessorDriver()
    driver.send_inputs([bill for region in "abca" for bill in simulate_sales(region, JANUARY_2020, 1)])
    [dead_letter] = driver.get_dead_letters()
    assert dead_letter["offset"] == 2
    assert dead_letter["reason"] == "too_large"


@pytest.mark.parametrize("settings", [{}, {"heating_base_c": 15}])
def test_migrated_processor_keeps_the_history_and_publishes_no_duplicates(settings):
    old_driver = SalesProcessorDriver()
    bills = simulate_sales("north", JANUARY_2020, 61)
    old_driver.send_inputs(bills[:60])
    snapshot = old_driver.processor.snapshot(SnapshotTarget.CHANGELOG, full=True)
    old_driver.advance_clock()
    published_values = {
        topic: [value for _, value in records] for topic, records in old_driver.published_output.records.items()
    }

    new_driver = SalesProcessorDriver(old_driver.now_ms, **settings)
    new_driver.processor.migrate_state(snapshot)
    new_driver.processor.reconcile_outputs(snapshot, published_values)
    assert new_driver.advance_clock().published_output.records == {}
    new_driver.send_inputs(bills[60:])
    assert get_origins_and_revisions(new_driver.advance_clock().get_forecasts()) == [("2025-02", 2)]


def test_rebuild_publishes_the_output_that_its_replay_discarded():
    driver = SalesProcessorDriver()
    snapshot = driver.processor.snapshot(SnapshotTarget.CHANGELOG, full=True)
    driver.send_inputs(simulate_sales("north", JANUARY_2020, 60))
    driver.advance_clock()
    driver.published_output = ProcessorOutput()
    driver.processor.reconcile_outputs(snapshot, {})
    assert len(driver.advance_clock().get_forecasts()) == 1
