"""Conversion of a pandas DataFrame to polars. Neither pandas nor pyarrow is a dependency, so neither is imported."""

import sys
from collections import Counter
from collections.abc import Hashable
from datetime import date, datetime
from typing import Any, Protocol, TypeAlias, TypeGuard

import numpy as np
import polars as pl

from ...schemas.errors import WattsiftError

_PandasSeries: TypeAlias = Any


class PandasDataFrame(Protocol):
    """The attributes of `pandas.DataFrame` that the conversion uses."""

    @property
    def index(self) -> Any: ...

    @property
    def columns(self) -> Any: ...

    @property
    def iloc(self) -> Any: ...


def is_pandas_frame(value: object) -> TypeGuard[PandasDataFrame]:
    """Return whether `value` is a pandas DataFrame, which is possible only if the caller has imported pandas."""
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def convert_pandas_frame(frame: PandasDataFrame) -> pl.DataFrame:
    """Convert `frame` to polars, with the index levels as the first columns. NaN, NaT and NA become null.

    Values that have no polars dtype, such as periods and objects of mixed types, become the text that `to_csv` writes.
    """
    data_columns = [
        _convert_column(frame.iloc[:, index]).alias(_format_column_name(label))
        for index, label in enumerate(frame.columns)
    ]
    # `set_index(..., drop=False)` leaves the same column in the index and in the data.
    index_columns = [
        index_column
        for index_column in _convert_index(frame)
        if not any(column.name == index_column.name and column.equals(index_column) for column in data_columns)
    ]
    columns = index_columns + data_columns
    for name, occurrence_count in Counter(column.name for column in columns).items():
        if occurrence_count > 1:
            raise WattsiftError(f"The DataFrame has more than one column or index level named {name!r}. Keep one.")
    return pl.DataFrame({column.name: column for column in columns})


def _convert_index(frame: PandasDataFrame) -> list[pl.Series]:
    """Return a column for each index level of `frame`, except for unnamed numeric levels, which are row numbers."""
    columns = []
    for level_number in range(frame.index.nlevels):
        level = frame.index.get_level_values(level_number)
        if level.name is None and level.dtype.kind in "iuf":
            continue
        column = _convert_column(level.to_series())
        if level.name is not None:
            name = _format_column_name(level.name)
        elif level.inferred_type == "period":
            name = "month"
        elif column.dtype in (pl.Datetime, pl.Date) or level.dtype.kind == "M":
            name = "timestamp"
        else:
            name = ""  # This is the header that `to_csv` writes for an unnamed index.
        columns.append(column.alias(name))
    return columns


def _format_column_name(label: Hashable) -> str:
    """Return `label` as text. The levels of a MultiIndex label are joined with spaces."""
    if isinstance(label, tuple):
        return " ".join(map(_format_column_name, label)).strip()
    return "" if label is None else str(label)


def _convert_column(column: _PandasSeries) -> pl.Series:
    dtype = column.dtype
    if dtype.name == "category":
        categories = _convert_column(dtype.categories.to_series())
        codes = pl.Series(column.cat.codes.to_numpy(dtype=np.int64))
        return categories.gather(codes.set(codes < 0, None))
    if dtype.kind in "biuf":
        return _convert_numeric_column(column)
    if dtype.kind == "M" and getattr(dtype, "tz", None) is not None:
        return _convert_zoned_column(column)
    if dtype.kind in "Mm" and isinstance(dtype, np.dtype):
        return _convert_temporal_array(column.to_numpy())
    return _convert_object_column(column)


def _convert_numeric_column(column: _PandasSeries) -> pl.Series:
    null_mask = pl.Series(column.isna().to_numpy(dtype=bool))
    if isinstance(column.dtype, np.dtype):
        numpy_array = column.to_numpy()
    elif hasattr(column.dtype, "numpy_dtype"):  # Nullable and Arrow dtypes store their nulls in a separate mask.
        numpy_array = column.to_numpy(dtype=column.dtype.numpy_dtype, na_value=0)
    else:
        numpy_array = np.asarray(column)
    if numpy_array.dtype.kind == "f" and numpy_array.dtype != np.float32:
        numpy_array = numpy_array.astype(np.float64, copy=False)
    # The copy has the native byte order, and is independent of later changes to the caller's DataFrame.
    return pl.Series(numpy_array.astype(numpy_array.dtype.newbyteorder("="))).set(null_mask, None)


def _convert_temporal_array(temporal_array: np.ndarray) -> pl.Series:
    """Convert `temporal_array` (datetime64 or timedelta64) to microseconds, since polars has no unit of seconds."""
    return pl.Series(temporal_array.astype(f"{temporal_array.dtype.kind}8[us]"))


def _convert_zoned_column(column: _PandasSeries) -> pl.Series:
    utc_times = _convert_temporal_array(column.dt.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
    try:
        return utc_times.dt.convert_time_zone(str(column.dtype.tz))
    except pl.exceptions.PolarsError:
        # The zone has no IANA name, as with a fixed offset. Text keeps both the instant and the local date.
        return _convert_object_column(column)


def _convert_object_column(column: _PandasSeries) -> pl.Series:
    is_null = column.isna().tolist()
    cell_values = [
        None if value_is_null else value for value, value_is_null in zip(column.tolist(), is_null, strict=True)
    ]
    value_types = set(map(type, cell_values)) - {type(None)}
    if value_types <= {str}:
        return pl.Series(cell_values, dtype=pl.String)
    if value_types == {date}:
        return pl.Series(cell_values, dtype=pl.Date)
    if value_types <= {float, np.float64}:
        return pl.Series(cell_values, dtype=pl.Float64)
    is_datetime = all(issubclass(value_type, datetime) for value_type in value_types)
    if is_datetime and all(value is None or value.tzinfo is None for value in cell_values):
        return pl.Series(cell_values, dtype=pl.Datetime("us"))
    return pl.Series([None if value is None else str(value) for value in cell_values], dtype=pl.String)
