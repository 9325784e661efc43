"""The source of a table: a path, or a DataFrame in memory."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import polars as pl

from ...schemas.errors import WattsiftError
from .pandas_conversion import PandasDataFrame, convert_pandas_frame, is_pandas_frame


@dataclass(frozen=True, eq=False)
class DataFrameSource:
    """A DataFrame in memory, which is read exactly like a Parquet file of the same table."""

    table: pl.DataFrame
    name: str = "dataframe"
    """The equivalent of a file name. `stem` is the meter id of a table that has no meter column."""

    @property
    def stem(self) -> str:
        return Path(self.name).stem

    def __str__(self) -> str:
        return "The DataFrame"


TableSource: TypeAlias = Path | DataFrameSource
"""The normalized source type that the table readers accept."""

TableInput: TypeAlias = str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | PandasDataFrame | DataFrameSource
"""The types that a caller may pass as a table, which `to_table_source` converts to a `TableSource`."""


def to_table_source(value: TableInput) -> TableSource:
    """Convert `value` to a `TableSource`. A LazyFrame is collected, and a `TableSource` is returned unchanged.

    Raises:
        WattsiftError: `value` is neither a path nor a DataFrame, or has a column that cannot be converted.
    """
    if isinstance(value, DataFrameSource):
        return value
    if isinstance(value, str | os.PathLike):
        return Path(os.fsdecode(value))
    if isinstance(value, pl.LazyFrame):
        value = _collect_lazy_frame(value)
    if isinstance(value, pl.DataFrame):
        _reject_object_columns(value)
        return DataFrameSource(value)
    if is_pandas_frame(value):
        return DataFrameSource(convert_pandas_frame(value))
    raise WattsiftError(
        f"A table must be a path, a polars DataFrame or LazyFrame, or a pandas DataFrame, not {type(value).__name__}."
    )


def _collect_lazy_frame(frame: pl.LazyFrame) -> pl.DataFrame:
    try:
        return frame.collect()
    except (OSError, pl.exceptions.PolarsError) as error:
        first_line = str(error).partition("\n")[0]
        raise WattsiftError(f"The LazyFrame can't be collected: {first_line}") from error


def _reject_object_columns(table: pl.DataFrame) -> None:
    for name, dtype in table.schema.items():
        if dtype == pl.Object:
            raise WattsiftError(
                f"The DataFrame's column {name!r} has the dtype Object. Convert it to numbers, text or datetimes."
            )
