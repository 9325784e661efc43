"""The columns of the table of meter readings that the readers return."""

from typing import Any, Literal

import polars as pl

TimestampPosition = Literal["start", "end"]
"""Whether a timestamp marks the start or the end of its interval."""

MAX_POWER_SPACING_S = 61
"""The maximum spacing of power readings at which appliances can be detected."""

READING_COLUMNS: dict[str, Any] = {
    "line": pl.Int64,
    "meter_id": pl.String,
    "time_ms": pl.Int64,
    "watts": pl.Float64,
    "apparent": pl.Boolean,
    "energy_kwh": pl.Float64,
    "export_kwh": pl.Float64,
    "register": pl.Boolean,
    "interval_s": pl.Float64,
    "region": pl.String,
}
"""The dtype of each column. A missing or invalid cell is null.

A row has `watts` or `energy_kwh`, which is cumulative if `register` is set.
"""


def add_missing_columns(table: pl.DataFrame) -> pl.DataFrame:
    """Add the READING_COLUMNS that `table` lacks, filled with nulls."""
    return table.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in READING_COLUMNS.items() if name not in table
    )
