"""Reading submetered homes from data sets and from the exports of energy monitors."""

import csv
from datetime import UTC, datetime

import numpy as np
import pytest

from tests.helpers.format_files import MAINS_METER, write_nilmtk_file, write_text_file
from wattsift.readers.homes import read_home, read_homes
from wattsift.schemas.errors import WattsiftError


def test_the_submeters_of_a_data_set_become_labels(data_directory):
    directory = data_directory / "native/ukdale_dat/house_2"
    home = read_home(directory)
    assert set(home.appliances_w) == {"kettle", "washing_machine", "dishwasher", "microwave"}
    assert np.nansum(home.appliances_w["kettle"]) == np.loadtxt(directory / "channel_8.dat")[:, 1].sum()

    [home] = read_homes(data_directory / "native/redd_low_freq", 1000)
    assert {"fridge", "dishwasher", "washer_dryer", "furnace"} < set(home.appliances_w)
    assert home.name == "redd_low_freq/house_5"
    assert len(home.time_ms) == 1000


def test_the_legs_of_a_nilmtk_appliance_are_summed(tmp_path):
    appliances = [{"type": "washer dryer", "meters": [2, 3]}, {"type": "dish washer", "meters": [4]}]
    path = write_nilmtk_file(tmp_path / "a.h5", {1: MAINS_METER, 2: {}, 3: {}, 4: {}}, appliances, building_count=2)
    appliances_w = read_home(path / "building2").appliances_w
    assert {name: set(watts) for name, watts in appliances_w.items()} == {"washer_dryer": {500}, "dishwasher": {400}}
    assert [home.name for home in read_homes(path)] == ["a.h5/building1", "a.h5/building2"]
    with pytest.raises(WattsiftError, match="holds 2 homes"):
        read_home(path)


def test_a_path_may_be_a_string(tmp_path):
    path = str(write_nilmtk_file(tmp_path / "a.h5", {1: MAINS_METER}))
    assert len(read_home(path).time_ms) == 500
    assert len(read_homes(path)) == 1


def test_refit_columns_are_named_according_to_the_house_number(data_directory, tmp_path):
    path = data_directory / "native/refit_csv/House_2.csv"
    home = read_home(path)
    rows = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 12))
    assert home.time_ms.tolist() == sorted(rows[:, 0] * 1000)
    assert home.aggregate_w.sum() == rows[:, 1].sum()
    assert home.appliances_w["fridge"].sum() == rows[:, 2].sum()
    assert home.appliances_w["kettle"].sum() == rows[:, 9].sum()
    with pytest.raises(WattsiftError, match="depend on the house"):
        read_home(write_text_file(tmp_path / "renamed.csv", path.read_text()[:500]))


def test_the_legs_units_and_time_zone_of_an_emporia_export_are_read(data_directory):
    path = data_directory / "native/emporia_csv/export-1MIN.csv"
    home = read_home(path)
    _, *rows = csv.reader(path.read_text().splitlines())
    mains_kw = [float(row[1]) + float(row[2]) for row in rows]
    heat_pump_kw = [float(row[12]) for row in rows]
    assert home.aggregate_w.sum() == pytest.approx(sum(mains_kw) * 1000, rel=1e-5)
    assert home.appliances_w["heat_pump"].sum() == pytest.approx(sum(heat_pump_kw) * 1000, rel=1e-5)
    assert home.time_ms[0] == datetime(2026, 3, 4, 20, tzinfo=UTC).timestamp() * 1000
    assert set(np.diff(home.time_ms)) == {60_000}
    assert {"dryer", "water_heater"} < set(home.appliances_w)
