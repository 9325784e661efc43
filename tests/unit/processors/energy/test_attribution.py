"""Interval energy is attributed to always-on, sustained load, heating and cooling."""

import numpy as np
import pytest

from tests.helpers.energy_records import (
    DAY_S,
    HOUR_S,
    get_latest_revisions,
    make_interval_record,
    make_weather_record,
    process_records,
    sum_energy,
)
from tests.helpers.factories import create_meter_processor
from wattsift.processors.core.processor import SnapshotTarget
from wattsift.processors.meter.home_state import describe_capabilities, describe_intervals
from wattsift.processors.meter.state_keys import INTERVAL_KEY_PREFIX


def test_vehicle_charging_is_a_sustained_load_and_cooking_is_not():
    energy_kwh = np.full(96, 0.1)
    energy_kwh[10:12] += 3  # cooking for one hour
    energy_kwh[60:66] += 3.5  # charging for three hours
    records = [
        make_interval_record(1800 * index, interval_kwh) for index, interval_kwh in enumerate(energy_kwh.tolist())
    ]

    intervals = get_latest_revisions(process_records(records))

    sustained_kwh = [interval["energy_kwh"].get("sustained_load", 0) for interval in intervals]
    assert sustained_kwh == pytest.approx(np.where(energy_kwh > 3.5, 3.5, 0), abs=0.13)
    end_uses = {end_use for interval in intervals for end_use in interval["energy_kwh"]}
    assert end_uses <= {"always_on", "sustained_load", "other"}


@pytest.mark.parametrize(("kwh_per_degree_day", "is_continuous"), [(0, True), (1.5, True), (1.5, False)])
def test_heating_and_cooling_are_estimated_from_weather_that_arrives_a_day_late(kwh_per_degree_day, is_continuous):
    rng = np.random.default_rng(0)
    temperatures_c = 15 + 14 * np.sin(np.arange(200) / 12) + rng.normal(0, 1, 200)
    degree_days = np.stack([(18 - temperatures_c).clip(0), (temperatures_c - 24).clip(0)], axis=1)
    true_hvac_kwh = kwh_per_degree_day * degree_days
    hours = np.arange(24)
    hvac_profile = np.full(24, 1 / 24) if is_continuous else np.where(hours % 3 == 0, 1 / 8, 0)
    records = []
    for day_index in range(200):
        daytime_kwh = np.where(hours > 6, rng.exponential(0.3, 24), 0)
        energy_kwh = 0.15 + daytime_kwh + hvac_profile * true_hvac_kwh[day_index].sum()
        records.append(make_interval_record(day_index * DAY_S, energy_kwh.tolist(), interval_s=HOUR_S))
        records.append(make_weather_record(day_index - 1, temperatures_c[day_index - 1]))
    processor = create_meter_processor()

    daily_records = get_latest_revisions(process_records(records, processor), "day")[100:]

    estimated_hvac_kwh = [sum_energy(daily_records, "heating"), sum_energy(daily_records, "cooling")]
    assert estimated_hvac_kwh == pytest.approx(true_hvac_kwh[100:].sum(axis=0), rel=0.25)
    assert sum_energy(daily_records, "always_on") == pytest.approx(360, rel=0.25)

    snapshot = processor.snapshot(SnapshotTarget.CHANGELOG, full=True)
    description = describe_intervals(snapshot.entries[INTERVAL_KEY_PREFIX + b"m"])
    assert description["heat_pump_probability"] is not None
    assert description["heat_pump_probability"] == daily_records[-1]["heat_pump_probability"]
    capabilities = describe_capabilities({"intervals": description})
    assert [output_name for output_name, status in capabilities.items() if status != "yes"] == ["appliances"]
