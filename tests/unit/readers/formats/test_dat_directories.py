"""Reading the directories of REDD and UK-DALE."""

import numpy as np
import pytest

from tests.helpers.format_files import START_S, assert_rejected, read_format, write_text_file
from wattsift.readers.formats import dat_directories, houses


def write_house(directory, labels, *channels):
    """Write `labels` and `channels` to `directory` and return the path. A channel row is (seconds after START_S, W)."""
    write_text_file(
        directory / "labels.dat",
        "".join(f"{channel_number} {label}\n" for channel_number, label in enumerate(labels, 1)),
    )
    for channel_number, rows in enumerate(channels, 1):
        text = "".join(f"{START_S + time_s} {watts}\n" for time_s, watts in rows)
        write_text_file(directory / f"channel_{channel_number}.dat", text)
    return directory


@pytest.mark.parametrize(
    ("dataset_name", "house_name", "leg_count"), [("redd_low_freq", "house_5", 2), ("ukdale_dat", "house_2", 1)]
)
def test_the_mains_is_the_sum_of_its_legs(data_directory, dataset_name, house_name, leg_count):
    dataset_directory = data_directory / "native" / dataset_name
    legs = [
        np.loadtxt(dataset_directory / house_name / f"channel_{channel_number}.dat")
        for channel_number in range(1, leg_count + 1)
    ]
    for path in (dataset_directory, dataset_directory / house_name):
        table, diagnostics = read_format(path)
        assert table["watts"].sum() == pytest.approx(sum(leg[:, 1].sum() for leg in legs))
        assert table["time_ms"].to_list() == sorted(legs[0][:, 0] * 1000)
        assert set(table["meter_id"]) == {house_name}
        assert table["apparent"].all()
        assert "channel_1.dat" in diagnostics


def test_legs_are_joined_across_chunks_late_rows_and_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(dat_directories, "_BLOCK_BYTES", 300)
    monkeypatch.setattr(houses, "_REORDER_BUFFER_ROWS", 5)
    gap_s = range(401, 500)
    first_leg = [(time_s, time_s) for time_s in range(0, 900, 3)]
    first_leg[100:104:3] = [first_leg[103], first_leg[100]]
    second_leg = [(time_s + 1, 1000 * time_s) for time_s in range(-300, 900, 3) if time_s not in gap_s]

    table, diagnostics = read_format(write_house(tmp_path, ["mains", "mains"], first_leg, second_leg))

    watts_by_time = dict(zip(table["time_ms"] // 1000 - START_S, table["watts"], strict=True))
    assert all(watts_by_time[time_s] == 1001 * time_s for time_s in range(0, 900, 3) if time_s not in gap_s)
    assert watts_by_time[450] is None
    assert "lack a value" in diagnostics
    assert_rejected(write_house(tmp_path, ["mains"], first_leg + first_leg), "goes back in time")


def test_an_incomplete_or_ambiguous_house_is_rejected(tmp_path):
    rows = [(0, 100), (6, 100)]
    assert_rejected(write_house(tmp_path / "a", ["mains", "mains"], rows), "lacks channel_2.dat")
    assert_rejected(write_house(tmp_path / "b", ["kettle"], rows), "calls no channel")
    assert_rejected(write_house(tmp_path / "c", ["aggregate", "mains"], rows, rows), "may be legs")
    assert_rejected(write_house(tmp_path / "d", ["mains"], []), "no readings")
    write_text_file(tmp_path / "d/channel_1.dat", f"{START_S} 1\nnoon 2\n")
    assert_rejected(tmp_path / "d", "line 2")


def test_mains_dat_replaces_a_missing_mains_channel(tmp_path):
    write_house(tmp_path, ["aggregate"])
    write_text_file(tmp_path / "mains.dat", f"{START_S}.5 300.5 350 240\r\n{START_S + 1}.5 310 360 240")
    table, _ = read_format(tmp_path)
    assert table.select("time_ms", "watts", "apparent").row(0) == (START_S * 1000 + 500, 300.5, False)
    assert len(table) == 2
