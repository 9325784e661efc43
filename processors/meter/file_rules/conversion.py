"""Conversion of a file's readings between power and interval energy, depending on their spacing."""

import polars as pl

from ....schemas.reading_table import MAX_POWER_SPACING_S, READING_COLUMNS, TimestampPosition, add_missing_columns
from .spacing import compute_series_ids

_WATT_SECONDS_PER_KWH = 3.6e6
_INTERVALS_AFTER_START: dict[TimestampPosition, int] = {"start": 0, "end": 1}


def convert_readings(
    table: pl.DataFrame,
    spacings: pl.DataFrame,
    max_gap_s: float,
    source_position: TimestampPosition,
    target_position: TimestampPosition,
) -> pl.DataFrame:
    """Return `table` with READING_COLUMNS, with low-frequency power as energy and high-frequency energy as power.

    Args:
        table: Parsed rows, with integer `meter` codes.
        spacings: The result of `SpacingAnalyzer.compute_spacings` for the entire file.
        max_gap_s: Power with a longer interval than this is the interval's mean, and is converted to energy.
        source_position: The end of its interval that a timestamp in `table` marks.
        target_position: The end of its interval that the timestamp of a returned energy row marks.
    """
    had_energy_column = "energy_kwh" in table
    series_ids = compute_series_ids(table)
    table = add_missing_columns(table).with_columns(pl.col("apparent", "register").fill_null(False))
    table = _convert_mean_power_to_energy(table, spacings["grid_s"].gather(series_ids), max_gap_s)
    if had_energy_column or table["energy_kwh"].count():
        table = _convert_intervals(table, spacings["median_s"].gather(series_ids), source_position, target_position)
    return table.select(pl.col(name).cast(dtype) for name, dtype in READING_COLUMNS.items())


def _convert_mean_power_to_energy(table: pl.DataFrame, grid_s: pl.Series, max_gap_s: float) -> pl.DataFrame:
    """Convert power over intervals longer than `max_gap_s` to energy, and subtract `export_w` from other power."""
    watts = pl.col("watts")
    if "export_w" in table:
        export_w = pl.col("export_w")
        table = table.with_columns(watts.fill_null(pl.when(export_w > 0).then(0)))
    elif not table["interval_s"].count() and not (grid_s > max_gap_s).any():
        return table
    else:
        export_w = pl.lit(None, pl.Float64)
    length_s = pl.col("interval_s").fill_null(grid_s)
    is_mean_power = ((length_s > max_gap_s) & watts.is_not_null()).fill_null(False)
    is_interval_energy = watts.is_null() & ~pl.col("register").fill_null(False)
    return table.with_columns(
        energy_kwh=pl.when(is_mean_power).then(watts * length_s / _WATT_SECONDS_PER_KWH).otherwise("energy_kwh"),
        export_kwh=pl.when(is_mean_power).then(export_w * length_s / _WATT_SECONDS_PER_KWH).otherwise("export_kwh"),
        watts=pl.when(~is_mean_power).then(watts - export_w.fill_null(0)),
        interval_s=pl.when(is_mean_power).then(length_s).when(is_interval_energy).then("interval_s"),
    )


def _convert_intervals(
    table: pl.DataFrame, median_s: pl.Series, source_position: TimestampPosition, target_position: TimestampPosition
) -> pl.DataFrame:
    """Convert intervals of at most MAX_POWER_SPACING_S to power, and shift the other timestamps to `target_position`.

    A converted reading has the timestamp of its interval's start.
    """
    import_kwh = pl.col("energy_kwh")
    export_kwh = pl.col("export_kwh")
    length_s = pl.col("interval_s").fill_null(median_s)
    is_interval = (import_kwh.is_not_null() | (export_kwh > 0)) & pl.col("watts").is_null() & ~pl.col("register")
    is_short = (is_interval & length_s.is_between(0, MAX_POWER_SPACING_S, closed="right")).fill_null(False)
    net_w = (import_kwh.fill_null(0) - export_kwh.fill_null(0)) * _WATT_SECONDS_PER_KWH / length_s

    target_offset = pl.when(is_short).then(0).otherwise(_INTERVALS_AFTER_START[target_position])
    shift_intervals = target_offset - _INTERVALS_AFTER_START[source_position]
    shift_ms = pl.when(is_interval).then(shift_intervals * length_s * 1000).cast(pl.Int64, strict=False).fill_null(0)
    return table.with_columns(
        time_ms=pl.col("time_ms") + shift_ms,
        watts=pl.when(is_short).then(net_w.round(6)).otherwise("watts"),
        energy_kwh=pl.when(~is_short).then(pl.when(is_interval).then(import_kwh.fill_null(0)).otherwise(import_kwh)),
        export_kwh=pl.when(~is_short).then(export_kwh),
        interval_s=pl.when(~is_short).then("interval_s"),
    )
