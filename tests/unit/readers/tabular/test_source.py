"""Paths and DataFrames are converted to table sources, and a DataFrame is read like a Parquet file."""

from datetime import timedelta
from pathlib import Path, PurePosixPath

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.helpers.reading_files import EXPECTED_POWER_ROWS, POWER_TIMES, POWER_WATTS, get_power_rows
from wattsift.readers.readings import read_readings
from wattsift.readers.tabular import spool
from wattsift.readers.tabular.source import DataFrameSource, to_table_source
from wattsift.readers.tabular.table import read_cells, read_header_candidates, read_table
from wattsift.schemas.errors import WattsiftError

POWER_TABLE = pl.DataFrame({"meter_id": "007", "timestamp": POWER_TIMES, "power_w": POWER_WATTS})
TABLES = {
    "canonical": POWER_TABLE,
    "no meter column": POWER_TABLE.drop("meter_id"),
    "naive timestamps": POWER_TABLE.with_columns(pl.col("timestamp").dt.replace_time_zone(None)),
    "padded text": POWER_TABLE.select(pl.all().cast(pl.String) + " "),
    "categorical ids": POWER_TABLE.with_columns(pl.col("meter_id").cast(pl.Categorical)),
    "null and NaN": POWER_TABLE.with_columns(power_w=pl.Series([1.0, None, float("nan"), 4.0, 5.0])),
    "duration column": POWER_TABLE.with_columns(age=timedelta(days=1)),
    "newest first": POWER_TABLE.reverse(),
}


@pytest.mark.parametrize("value", ["data/readings.csv", Path("data/readings.csv"), PurePosixPath("data/readings.csv")])
def test_string_and_path_like_values_become_paths(value):
    assert to_table_source(value) == Path("data/readings.csv")


@pytest.mark.parametrize("frame", [POWER_TABLE, POWER_TABLE.lazy()], ids=["DataFrame", "LazyFrame"])
def test_polars_frame_becomes_a_dataframe_source(frame):
    source = to_table_source(frame)
    assert isinstance(source, DataFrameSource)
    assert_frame_equal(source.table, POWER_TABLE)
    assert str(source) == "The DataFrame"
    assert source.name == source.stem == "dataframe"
    assert to_table_source(source) is source


@pytest.mark.parametrize("value", [None, 3, b"readings.csv", {"power_w": [1]}, [1], pl.Series([1])], ids=type)
def test_unsupported_value_raises_an_error_that_names_its_type(value):
    with pytest.raises(WattsiftError, match=f"must be a path.*not {type(value).__name__}"):
        to_table_source(value)


def test_object_column_raises_an_error_that_names_the_column():
    with pytest.raises(WattsiftError, match="'power_w' has the dtype Object"):
        to_table_source(pl.DataFrame({"power_w": pl.Series([object()], dtype=pl.Object)}))


def test_failing_lazy_frame_raises_a_wattsift_error():
    with pytest.raises(WattsiftError, match="LazyFrame can't be collected"):
        to_table_source(POWER_TABLE.lazy().select("missing_column"))


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_dataframe_is_read_like_a_parquet_file(tmp_path, table):
    source = to_table_source(table)
    path = tmp_path / f"{source.stem}.parquet"
    table.write_parquet(path)

    readings = read_readings(table)
    expected_readings = read_readings(path)
    assert_frame_equal(readings.table, expected_readings.table)
    assert readings.diagnostics == expected_readings.diagnostics
    assert_frame_equal(read_table(source, None, any, "a header"), read_table(path, None, any, "a header"))
    assert_frame_equal(read_cells(source, None, [])[0][1], read_cells(path, None, [])[0][1])
    assert read_header_candidates(source, None) == read_header_candidates(path, None)


def test_dataframe_is_read_without_a_temporary_file(monkeypatch):
    monkeypatch.setattr(spool, "_MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr(spool, "TemporaryFile", lambda: pytest.fail("A temporary file was created."))
    assert get_power_rows(read_readings(POWER_TABLE.reverse())) == EXPECTED_POWER_ROWS


@pytest.mark.parametrize(
    ("table", "expected_message"),
    [
        (pl.DataFrame({"x": [1], "y": [2]}), "The DataFrame has the columns x, y. It needs a time"),
        (POWER_TABLE.clear(), "The DataFrame has a header but no readings"),
        (pl.DataFrame(), "The DataFrame has no columns. It needs a time"),
    ],
)
def test_error_message_names_the_dataframe(table, expected_message):
    with pytest.raises(WattsiftError, match=expected_message):
        read_readings(table)
