"""Convert a table of readings to a `MeterBatch`, with each row as a record of one reading."""

import numpy as np
import polars as pl

from ....schemas.reading_table import add_missing_columns
from ....schemas.readings import MAX_INTERVAL_S
from ....schemas.regions import DEFAULT_REGION
from ...core.decoding import Rejection
from ..batch import REGISTER_LENGTH_S, DecodedReadings, MeterBatch

_REJECTION_DETAIL = (
    pl.when(pl.col("meter_id").is_null())
    .then(pl.lit("The row has no readable meter_id, or too many cells."))
    .when(pl.col("interval_s") > MAX_INTERVAL_S, ~pl.col("register"))
    .then(
        pl.lit(f"The interval is over {MAX_INTERVAL_S // 3600} hours long. Give the energy by day, or as a register.")
    )
)
"""The rejection message of a malformed row, or null. On a topic, the record schema rejects the same values."""


def build_meter_batch(table: pl.DataFrame, received_ms: int) -> MeterBatch:
    """Convert `table`, which has a subset of READING_COLUMNS, to a batch whose records all have `received_ms`."""
    table = add_missing_columns(table).with_columns(
        pl.col("register").fill_null(False), record_index=pl.int_range(pl.len(), dtype=pl.Int64)
    )
    offsets = table["line"].to_numpy(writable=True)
    details = table.select("record_index", detail=_REJECTION_DETAIL)
    rejections = [Rejection(index, "malformed", detail) for index, detail in details.drop_nulls("detail").rows()]
    if rejections:
        table = table.filter(details["detail"].is_null())
    is_energy = table["energy_kwh"].is_not_null()
    return MeterBatch(
        offsets=offsets,
        received_ms=np.full(len(offsets), received_ms),
        power=_to_decoded_readings(table.filter(~is_energy)),
        intervals=_to_decoded_readings(table.filter(is_energy)),
        rejections=rejections,
        forget_requests={},
        temperatures={},
    )


def _to_decoded_readings(table: pl.DataFrame) -> DecodedReadings:
    table = table.with_columns(pl.col("region").fill_null(DEFAULT_REGION))
    meter_ids = table["meter_id"].unique(maintain_order=True)
    regions = table["region"].unique(maintain_order=True)
    columns = table.select(
        "record_index",
        "export_kwh",
        meter_index=pl.col("meter_id").cast(pl.Enum(meter_ids)).to_physical().cast(pl.Int32),
        region_index=pl.col("region").cast(pl.Enum(regions)).to_physical().cast(pl.Int64),
        is_apparent=pl.col("apparent").fill_null(False),
        length_s=pl.when("register").then(REGISTER_LENGTH_S).otherwise(pl.col("interval_s").fill_null(0).clip(0)),
        time_ms=pl.col("time_ms").fill_null(0),
        watts=pl.coalesce("watts", "energy_kwh"),
    )
    return DecodedReadings(
        meter_ids=meter_ids.to_list(),
        regions=regions.to_list(),
        is_packed=np.zeros(table.height, np.bool_),
        first_reading_index=np.arange(table.height + 1),
        # numba compiles a kernel again for read-only arrays.
        **{column.name: column.to_numpy(writable=True) for column in columns},
    )
