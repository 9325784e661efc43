"""A pandas DataFrame is converted to polars without pyarrow."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal, assert_series_equal

from tests.helpers.reading_files import EXPECTED_POWER_ROWS, POWER_TIMES, POWER_WATTS, get_power_rows
from wattsift.readers.readings import read_readings
from wattsift.readers.tabular.months import parse_months
from wattsift.readers.tabular.source import to_table_source
from wattsift.schemas.errors import WattsiftError

NAIVE_TIME = datetime.fromisoformat("2026-03-14 13:00")
NAIVE_TIMES = pd.Series([NAIVE_TIME, pd.NaT])
UTC_TIMES = pl.Series([NAIVE_TIME.replace(tzinfo=UTC), None])
DAYS = pd.date_range("2026-01-01", periods=2)

CONVERSIONS = {
    "float64": (pd.Series([1.5, np.nan]), pl.Series([1.5, None])),
    "float32": (pd.Series([1.5, np.nan], dtype="float32"), pl.Series([1.5, None], dtype=pl.Float32)),
    "float16": (pd.Series([1.5, np.nan], dtype="float16"), pl.Series([1.5, None])),
    "int64": (pd.Series([1, 2]), pl.Series([1, 2])),
    "bool": (pd.Series([True, False]), pl.Series([True, False])),
    "nullable integer": (pd.Series([2**60 + 1, None], dtype="Int64"), pl.Series([2**60 + 1, None])),
    "nullable float": (pd.Series([1.5, None], dtype="Float64"), pl.Series([1.5, None])),
    "nullable boolean": (pd.Series([True, None], dtype="boolean"), pl.Series([True, None])),
    "sparse": (pd.Series([1.5, np.nan], dtype="Sparse[float64]"), pl.Series([1.5, None])),
    "object text": (pd.Series(["007", np.nan], dtype=object), pl.Series(["007", None])),
    "string": (pd.Series(["007", pd.NA], dtype="string[python]"), pl.Series(["007", None])),
    "only nulls": (pd.Series([None, np.nan], dtype=object), pl.Series([None, None], dtype=pl.String)),
    "text categories": (pd.Series(["b", None, "a"], dtype="category"), pl.Series(["b", None, "a"])),
    "integer categories": (pd.Series([7, None, 3], dtype="category"), pl.Series([7, None, 3])),
    "no categories": (pd.Series([None], dtype="category"), pl.Series([None], dtype=pl.Float64)),
    "naive datetimes": (NAIVE_TIMES, pl.Series([NAIVE_TIME, None])),
    "datetimes in seconds": (NAIVE_TIMES.dt.as_unit("s"), pl.Series([NAIVE_TIME, None])),
    "object datetimes": (NAIVE_TIMES.astype(object), pl.Series([NAIVE_TIME, None])),
    "UTC datetimes": (NAIVE_TIMES.dt.tz_localize("UTC"), UTC_TIMES),
    "zoned datetimes": (
        NAIVE_TIMES.dt.tz_localize("UTC").dt.tz_convert("Asia/Seoul"),
        UTC_TIMES.dt.convert_time_zone("Asia/Seoul"),
    ),
    "fixed offset": (
        NAIVE_TIMES.dt.tz_localize(timezone(timedelta(hours=5, minutes=30))),
        pl.Series(["2026-03-14 13:00:00+05:30", None]),
    ),
    "dates": (pd.Series([date(2026, 3, 14), None]), pl.Series([date(2026, 3, 14), None])),
    "durations": (pd.Series([timedelta(minutes=30), None]), pl.Series([timedelta(minutes=30), None])),
    "months": (pd.Series(["2026-03", None], dtype="period[M]"), pl.Series(["2026-03", None])),
    "quarters": (pd.Series(["2026Q1", None], dtype="period[Q]"), pl.Series(["2026Q1", None])),
    "mixed objects": (pd.Series([1, "n/a", Decimal("2.5"), None]), pl.Series(["1", "n/a", "2.5", None])),
}


def convert_frame(frame):
    return to_table_source(frame).table


def run_python(code):
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize(("column", "expected"), CONVERSIONS.values(), ids=CONVERSIONS)
def test_column_is_converted_with_missing_values_as_null(column, expected):
    assert_series_equal(convert_frame(column.to_frame("value"))["value"], expected.alias("value"))


@pytest.mark.parametrize(
    ("index", "expected_names"),
    [
        (pd.RangeIndex(2), ["value"]),
        (pd.Index([7, 3]), ["value"]),
        (pd.RangeIndex(2, name="meter_id"), ["meter_id", "value"]),
        (pd.Index(["north", "south"]), ["", "value"]),
        (DAYS, ["timestamp", "value"]),
        (DAYS.tz_localize("Asia/Seoul"), ["timestamp", "value"]),
        (DAYS.rename("Start"), ["Start", "value"]),
        (pd.period_range("2026-01", periods=2, freq="M"), ["month", "value"]),
        (pd.MultiIndex.from_arrays([["a", "b"], DAYS], names=["meter_id", None]), ["meter_id", "timestamp", "value"]),
    ],
)
def test_index_other_than_row_numbers_is_converted_to_columns(index, expected_names):
    assert convert_frame(pd.DataFrame({"value": [1, 2]}, index=index)).columns == expected_names


def test_period_index_is_parsed_as_months():
    frame = pd.DataFrame({"value": [1, 2]}, index=pd.period_range("2025-12", periods=2, freq="M"))
    assert parse_months(convert_frame(frame)["month"], None).to_list() == [2025 * 12 + 11, 2026 * 12]


def test_index_that_duplicates_a_column_is_dropped():
    frame = pd.DataFrame({"timestamp": DAYS, "value": [1, 2]})
    assert_frame_equal(convert_frame(frame.set_index("timestamp", drop=False)), convert_frame(frame))


def test_column_labels_become_text():
    assert convert_frame(pd.DataFrame({2026: [1], pd.Period("2026-03"): [2]})).columns == ["2026", "2026-03"]
    assert convert_frame(pd.DataFrame({("power", "active"): [1], ("id", ""): [2]})).columns == ["power active", "id"]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame([[1, 2]], columns=["power_w", "power_w"]),
        pd.DataFrame({1: [1], "1": [2]}),
        pd.DataFrame({"timestamp": [1, 2]}, index=DAYS),
    ],
)
def test_duplicate_column_names_are_rejected(frame):
    with pytest.raises(WattsiftError, match="more than one column or index level named"):
        to_table_source(frame)


def test_converted_table_does_not_share_memory_with_the_frame():
    frame = pd.DataFrame({"value": [1.0, 2.0]})
    table = convert_frame(frame)
    frame.loc[0, "value"] = 9.0
    assert table["value"].to_list() == [1.0, 2.0]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Seoul", timezone(timedelta(hours=-3))], ids=str)
def test_frame_with_a_datetime_index_produces_its_readings(zone):
    index = pd.DatetimeIndex(POWER_TIMES).tz_convert(zone)
    frame = pd.DataFrame({"meter_id": "007", "power_w": POWER_WATTS}, index=index)
    assert get_power_rows(read_readings(frame)) == EXPECTED_POWER_ROWS


def test_mixed_type_columns_produce_the_same_readings_as_a_csv_file(tmp_path):
    frame = pd.DataFrame(
        {
            "meter_id": [7, "7", 7, "7", 7],
            "timestamp": [*POWER_TIMES[:4], "2026-03-14T13:04:00Z"],
            "power_w": [150.5, "2741", "n/a", None, 0],
        }
    )
    path = tmp_path / "readings.csv"
    frame.to_csv(path, index=False)
    assert_frame_equal(read_readings(frame).table.drop("line"), read_readings(path).table.drop("line"))


def test_conversion_succeeds_without_pyarrow():
    run_python(
        "import sys\n"
        "class PyarrowBlocker:\n"
        "    def find_spec(self, name, *_):\n"
        "        if name == 'pyarrow':\n"
        "            raise ModuleNotFoundError(name)\n"
        "sys.meta_path.insert(0, PyarrowBlocker())\n"
        "import pandas as pd\n"
        "from wattsift.readers.tabular.source import to_table_source\n"
        "times = pd.date_range('2026-01-01', periods=2, tz='Europe/London')\n"
        "frame = pd.DataFrame({'float': [1.5, None], 'text': ['a', None], 'date': times.date}, index=times)\n"
        "frame['month'] = pd.period_range('2026-01', periods=2, freq='M')\n"
        "for dtype in ('Int64', 'string', 'category'):\n"
        "    frame[dtype] = pd.array([1, None], dtype=dtype)\n"
        "assert to_table_source(frame).table.shape == (2, 8)\n"
        "assert 'pyarrow' not in sys.modules\n"
    )


def test_polars_input_does_not_import_pandas():
    run_python(
        "import sys\n"
        "import polars as pl\n"
        "from wattsift.readers.readings import read_readings\n"
        "read_readings(pl.DataFrame({'timestamp': [1773493200, 1773493210], 'power_w': [100, 200]}))\n"
        "assert 'pandas' not in sys.modules\n"
    )
