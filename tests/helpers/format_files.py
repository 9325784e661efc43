"""Write and read meter files in the formats that are not tables."""

import pickle

import h5py
import numpy as np
import polars as pl
import pytest

from wattsift.readers.formats.dispatch import read_detected_format
from wattsift.readers.rows import ReadOptions
from wattsift.schemas.errors import WattsiftError
from wattsift.schemas.reading_table import READING_COLUMNS

START_S = 1_700_006_400
HOUR_S = 3600
DAY_S = 86_400
MAINS_METER = {"site_meter": True, "device_model": "a"}
"""The NILMTK metadata of a meter that measures the mains."""


def read_format(path, **options):
    """Return the readings at `path` and the diagnostics as one string, after checking what all formats guarantee."""
    diagnostics = []
    chunks, fractions_read = zip(*read_detected_format(path, ReadOptions(**options), diagnostics), strict=True)
    table = pl.concat(chunks)
    assert dict(table.schema) == READING_COLUMNS
    assert list(fractions_read) == sorted(fractions_read)
    assert fractions_read[-1] == 1
    assert all(meter_rows["time_ms"].is_sorted() for meter_rows in table.partition_by("meter_id"))
    return table, " ".join(diagnostics)


def assert_rejected(path, message_pattern):
    with pytest.raises(WattsiftError, match=message_pattern):
        read_format(path)


def write_text_file(path, text):
    """Write `text` without translating its line endings, and return `path`."""
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path


def write_nilmtk_file(path, meters, appliances=(), building_count=1, **storage_options):
    """Write 500 rows for each of `meters`, in which meter N has an active power of 100 * N W, and return `path`."""
    metadata = {"elec_meters": meters, "appliances": list(appliances)}
    row_dtype = [("index", "<i8"), ("values_block_0", "<f4", (2,))]
    column_names = [("power", "apparent"), ("power", "active")]
    with h5py.File(path, "w") as file:
        for building_number in range(1, building_count + 1):
            building = file.create_group(f"building{building_number}")
            building.attrs["metadata"] = np.bytes_(pickle.dumps(metadata, 0))
            for number in meters:
                rows = np.array([((START_S + 3 * index) * 10**9, (7, 100 * number)) for index in range(500)], row_dtype)
                table = building.create_dataset(f"elec/meter{number}/table", data=rows, **storage_options)
                table.attrs["index_kind"] = np.bytes_(b"datetime64")
                table.attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(column_names, 0))
    return path
