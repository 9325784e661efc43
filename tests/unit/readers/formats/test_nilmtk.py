"""Reading NILMTK's HDF5 files."""

import os

import h5py
import hdf5plugin
import pytest

from tests.helpers.format_files import MAINS_METER, assert_rejected, read_format, write_nilmtk_file


@pytest.mark.parametrize("file_stem", ["random", "energy_complex"])
def test_nilmtk_sample_files_produce_the_active_power_of_their_first_meter(data_directory, file_stem):
    path = data_directory / f"native/nilmtk_hdf5/{file_stem}.h5"
    table, diagnostics = read_format(path)
    with h5py.File(path) as file:
        expected_rows = file["building1/elec/meter1/table"][:]
    assert table["watts"].to_list() == expected_rows["values_block_0"][:, 0].tolist()
    assert table["time_ms"].to_list() == (expected_rows["index"] // 10**6).tolist()
    assert "meter1" in diagnostics


def test_mains_meters_are_summed_unless_they_may_be_redundant(tmp_path):
    path = tmp_path / "data"
    other_model_meter = MAINS_METER | {"device_model": "b"}
    meters = {1: MAINS_METER, 2: MAINS_METER, 3: other_model_meter | {"disabled": True}, 4: {}}
    table, _ = read_format(write_nilmtk_file(path, meters, building_count=2))
    assert set(table["watts"]) == {300}
    assert set(table["meter_id"]) == {"building1", "building2"}
    assert_rejected(write_nilmtk_file(path, {1: MAINS_METER, 2: other_model_meter}), "different models")
    assert_rejected(write_nilmtk_file(path, {1: {"submeter_of": 0}, 2: {"submeter_of": 0}}), "mains is unknown")


def test_a_truncated_file_is_rejected(tmp_path):
    path = write_nilmtk_file(tmp_path / "a.h5", {1: MAINS_METER})
    path.write_bytes(path.read_bytes()[:900])
    assert_rejected(path, "can't be read as NILMTK")


def test_pickled_metadata_is_never_executed(tmp_path):
    marker_path = tmp_path / "executed"

    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(marker_path),)

    table, _ = read_format(write_nilmtk_file(tmp_path / "a.h5", {1: MAINS_METER | {"extra": CreatesDirectory()}}))
    assert len(table) == 500
    assert not marker_path.exists()


def test_links_to_other_files_are_not_followed(tmp_path):
    target_path = write_nilmtk_file(tmp_path / "a", {1: MAINS_METER})
    path = write_nilmtk_file(tmp_path / "b", {1: MAINS_METER})
    with h5py.File(path, "a") as file:
        del file["building1/elec"]
        file["building1/elec"] = h5py.ExternalLink(target_path, "/building1/elec")
    assert_rejected(path, "is a link")

    storage_path = tmp_path / "raw"
    storage_path.touch()
    assert_rejected(write_nilmtk_file(path, {1: MAINS_METER}, external=str(storage_path)), "stored in other files")


def test_a_missing_compression_filter_is_named_in_the_error(tmp_path):
    path = write_nilmtk_file(tmp_path / "lzo.h5", {1: MAINS_METER}, compression=305, allow_unknown_filter=True)
    assert_rejected(path, "filter 305")


def test_blosc_compression_is_supported(tmp_path):
    table, _ = read_format(write_nilmtk_file(tmp_path / "a.h5", {1: MAINS_METER}, **hdf5plugin.Blosc("blosclz", 9)))
    assert table["watts"].sum() == 50_000
