"""Channels in separate rows or files are summed for each timestamp."""

import pytest

from tests.helpers.reading_files import INTERVAL_ZONE, build_interval_csv, list_interval_starts, read_content
from wattsift.readers.readings import read_readings
from wattsift.schemas.errors import WattsiftError


def test_sensor_values_are_forward_filled_and_submeters_are_excluded(tmp_path):
    states_by_sensor = {
        "fridge_power": {0: 90, 20: 0},
        "grid_power_l1": {0: 100, 10: 2100, 30: "unavailable", 40: 120},
        "grid_power_l2": {0: 50, 20: 60},
        "grid_voltage_l1": {0: 230, 5: 231},
    }
    lines = ["entity_id,state,last_changed"]
    for sensor, states in states_by_sensor.items():
        lines += [f"sensor.{sensor},{state},2026-01-05T10:00:{second:02}.000Z" for second, state in states.items()]
    readings = read_content(tmp_path, "\n".join(lines), timezone=INTERVAL_ZONE.key)
    assert readings.table["watts"].to_list() == [150, 2150, 2160, None, 180]


def test_tariff_registers_are_summed_without_a_jump_when_one_starts_late(tmp_path):
    times = list_interval_starts(count=50)
    lines = ["entity_id,state,last_changed"]
    for index, time in enumerate(times[:30]):
        lines.append(f"sensor.energy_consumed_tariff_1,{100 + index / 2},{time:%FT%TZ}")
    for index, time in enumerate(times[30:]):
        lines.append(f"sensor.energy_consumed_tariff_2,{900 + index},{time:%FT%TZ}")
    table = read_content(tmp_path, "\n".join(lines), timezone=INTERVAL_ZONE.key).table
    assert table["register"].all()
    assert table["energy_kwh"].diff().drop_nulls().to_list() == [0.5] * 29 + [0] + [1] * 19


def test_directory_of_different_homes_is_rejected(tmp_path):
    (tmp_path / "first.csv").write_text(build_interval_csv("Time,kWh", "{utc:%FT%TZ},{kwh}"))
    (tmp_path / "second.csv").write_text(build_interval_csv("Time,kWh", "{utc:%FT%TZ},{export_kwh}"))
    with pytest.raises(WattsiftError, match="one by one"):
        read_readings(tmp_path)
