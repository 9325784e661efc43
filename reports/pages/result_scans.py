"""Aggregate the result files of `disaggregate` for its report, without loading any file fully into memory.

A parameter named `escaped_ids` has meter ids as the CSV files store them, with the apostrophe that `write_csv` adds.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...schemas.energy import OTHER_END_USE
from ..writers.spreadsheets import unescape_cell
from .page import MAX_TABLE_ROWS

MAX_TIMELINE_POINTS = 120_000
"""The approximate limit on the points of all timelines together. One meter-year fits in five-minute buckets."""

_BUCKET_WIDTHS_S = (1, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, 86_400)
_DEFAULT_STEP_MS = 1000
_MAX_STEP_MS = 60_000
_STEP_INFERENCE_ROW_COUNT = 1000
_MAX_TIMELINE_MARKERS = 3000
_CSV_BLOCK_BYTES = 1 << 22
_SECONDS_PER_DAY = 86_400
_WATT_MILLISECONDS_PER_KWH = 3.6e9
_POWER_COLUMN_PATTERN = "^.*_w$"
_ENERGY_TEXT_COLUMNS = ("meter_id", "appliance", "start", "end")
_ENERGY_COLUMN_TYPES = {
    "date": pl.Date,
    "energy_kwh": pl.Float64,
    "cost": pl.Float64,
    "export_kwh": pl.Float64,
    "covered_s": pl.Float64,
}
_ALERT_FIELDS = ("timestamp", "meter_id", "rule", "message", "state")
_ALERT_SORT_COLUMNS = ("timestamp", "meter_id", "rule")


class EnergySummary(NamedTuple):
    meter_totals: pl.DataFrame
    """One row per meter, in descending order of `energy_kwh`. `meter_id` is escaped, as in the CSV files."""
    daily_totals: pl.DataFrame
    """The totals of all meters, by `date` and `appliance`."""


class AlertSummary(NamedTuple):
    """The raised alerts in `alerts.jsonl`. Timestamps are epoch milliseconds."""

    counts_by_rule: pl.DataFrame
    """The `alert_count` of each `rule`, in descending order."""
    latest_alerts: pl.DataFrame
    """The latest alerts of all meters, the newest first."""
    timeline_markers: pl.DataFrame
    """The latest alerts of the meters that are shown in detail, the oldest first."""

    @property
    def alert_count(self) -> int:
        return int(self.counts_by_rule["alert_count"].sum())


def scan_energy(result_directory: Path) -> EnergySummary:
    """Return the totals of `energy_daily.csv`, by meter and by day."""
    daily_rows = _scan_daily_energy(result_directory)
    # Each end use of a day repeats the day's `covered_s`, so only the row of one end use is counted.
    is_other_end_use = pl.col("appliance") == OTHER_END_USE
    meter_totals = daily_rows.group_by("meter_id").agg(
        pl.sum("energy_kwh", "export_kwh", "cost"),
        covered_days=(pl.col("covered_s") * is_other_end_use).sum() / _SECONDS_PER_DAY,
        day_count=pl.n_unique("date"),
        first_date=pl.min("date"),
        last_date=pl.max("date"),
    )
    # Rounding keeps the order of meters with equal totals independent of the order of summation.
    meter_totals = meter_totals.sort(pl.col("energy_kwh").round(6), "meter_id", descending=[True, False])
    return EnergySummary(*pl.collect_all([meter_totals, _sum_by_day_and_end_use(daily_rows)], engine="streaming"))


def scan_meter_daily_totals(result_directory: Path, escaped_ids: Sequence[str]) -> pl.DataFrame:
    """Return the totals of the meters in `escaped_ids`, by `meter_id`, `date` and `appliance`."""
    daily_rows = _scan_daily_energy(result_directory).filter(pl.col("meter_id").is_in(escaped_ids))
    return _sum_by_day_and_end_use(daily_rows, "meter_id").collect(engine="streaming")


def choose_bucket_width_ms(meter_day_count: int, step_ms: int = _DEFAULT_STEP_MS) -> int:
    """Return the smallest round bucket width that fits `meter_day_count` days into `MAX_TIMELINE_POINTS` buckets.

    The width is rounded up to a multiple of `step_ms`.
    """
    min_width_s = meter_day_count * _SECONDS_PER_DAY / MAX_TIMELINE_POINTS
    width_s = next((width_s for width_s in _BUCKET_WIDTHS_S if width_s >= min_width_s), min_width_s)
    step_count = -(-int(width_s * 1000) // step_ms)  # This is a ceiling division.
    return step_count * step_ms


def scan_power(
    result_directory: Path, escaped_ids: Sequence[str], meter_day_count: int, is_single_meter: bool
) -> pl.DataFrame:
    """Downsample `power.parquet` to one row per time bucket, for each meter in `escaped_ids`.

    The columns are `meter_id`, `start`, `end`, `is_downsampled`, the maximum of `aggregate_w` and of each appliance's
    power, and the mean (`mean_w`) and minimum (`min_w`) of `aggregate_w`. `is_single_meter` states that the file has
    no other meter, in which case its `meter_id` column is not read.
    """
    power_rows = pl.scan_parquet(result_directory / "power.parquet", glob=False)
    time_ms = pl.col("timestamp").to_physical()
    sampled_times_ms = power_rows.select(time_ms).head(_STEP_INFERENCE_ROW_COUNT).collect().to_series().to_numpy()
    step_ms = int(np.gcd.reduce(sampled_times_ms)) or _DEFAULT_STEP_MS
    bucket_width_ms = choose_bucket_width_ms(meter_day_count, min(step_ms, _MAX_STEP_MS))

    # The group key is one integer: bucket index * meter count + meter index.
    meter_count = len(escaped_ids)
    group_key = time_ms // bucket_width_ms * meter_count
    if not is_single_meter:
        meter_indexes = {
            meter_id: meter_index
            for meter_index, escaped_id in enumerate(escaped_ids)
            for meter_id in (escaped_id, unescape_cell(escaped_id))
        }
        power_rows = power_rows.filter(pl.col("meter_id").is_in(list(meter_indexes)))
        group_key += pl.col("meter_id").replace_strict(meter_indexes, return_dtype=pl.Int64)
    buckets = power_rows.group_by(group_key=group_key).agg(
        pl.col(_POWER_COLUMN_PATTERN).max(), mean_w=pl.mean("aggregate_w"), min_w=pl.min("aggregate_w")
    )
    bucket_start_ms = pl.col("group_key") // meter_count * bucket_width_ms
    return (
        buckets.collect(engine="streaming")
        .sort("group_key")
        .select(
            _round_power_columns(),
            meter_id=pl.lit(pl.Series(escaped_ids, dtype=pl.String)).gather(pl.col("group_key") % meter_count),
            start=bucket_start_ms,
            end=bucket_start_ms + bucket_width_ms,
            is_downsampled=bucket_width_ms > step_ms,
        )
    )


def scan_intervals(
    result_directory: Path, escaped_ids: Sequence[str], end_uses: Sequence[str], meter_day_count: int
) -> pl.DataFrame:
    """Return the mean power of each interval in `energy.csv`, for each meter in `escaped_ids`.

    The columns are `meter_id`, `start`, `end`, `is_downsampled`, `<end use>_w` and the negative `export_w`. If there
    are more than `MAX_TIMELINE_POINTS` intervals, each time bucket is represented by its interval of highest import.
    """
    interval_key = ("meter_id", "start", "end")
    bounds_ms = [
        pl.col(column).str.to_datetime("%Y-%m-%dT%H:%M:%SZ", time_unit="ms").dt.epoch("ms")
        for column in ("start", "end")
    ]
    # These columns, `export_w` and `import_w` are in kWh until they are divided by the duration below.
    end_use_sums = {
        f"{end_use}_w": (pl.col("energy_kwh") * (pl.col("appliance") == end_use)).sum() for end_use in end_uses
    }
    block_sums = (
        block.filter(pl.col("meter_id").is_in(escaped_ids))
        .group_by(interval_key)
        .agg(**end_use_sums, export_w=-pl.sum("export_kwh"), import_w=pl.sum("energy_kwh"))
        .with_columns(pl.col("meter_id").cast(pl.Enum(escaped_ids)), *bounds_ms)
        .collect()
        for block in _iter_energy_blocks(result_directory / "energy.csv")
    )
    # The rows of one interval may be split between two blocks.
    intervals = pl.concat(block_sums).group_by(interval_key).sum()
    duration_ms = pl.col("end") - pl.col("start")
    intervals = intervals.with_columns(
        pl.col(*end_use_sums, "export_w", "import_w") * _WATT_MILLISECONDS_PER_KWH / duration_ms
    )

    bucket_width_ms = choose_bucket_width_ms(meter_day_count) if len(intervals) > MAX_TIMELINE_POINTS else 1
    return (
        intervals.sort("import_w")
        .group_by("meter_id", bucket_index=pl.col("start") // bucket_width_ms)
        .agg(pl.col(*end_use_sums).last(), pl.min("start", "export_w"), pl.max("end"), is_downsampled=pl.len() > 1)
        .with_columns(_round_power_columns(), pl.col("meter_id").cast(pl.String))
        .sort("start")
    )


def scan_alerts(result_directory: Path, escaped_ids: Sequence[str]) -> AlertSummary:
    """Summarise the raised alerts in `alerts.jsonl`. The timeline markers are for the meters in `escaped_ids`."""
    path = result_directory / "alerts.jsonl"
    schema: dict[str, type[pl.String]] = dict.fromkeys(_ALERT_FIELDS, pl.String)
    time_ms = pl.col("timestamp").str.to_datetime("%Y-%m-%dT%H:%M:%S%.fZ", time_unit="ms").dt.epoch("ms")
    detailed_meter_ids = [*escaped_ids, *map(unescape_cell, escaped_ids)]
    with path.open("rb") as file:
        alerts = pl.scan_ndjson(file, schema=schema) if path.stat().st_size else pl.LazyFrame(schema=schema)
        raised_alerts = alerts.filter(state="raised").with_columns(time_ms).drop("state")
        counts_by_rule = (
            raised_alerts.group_by("rule").len("alert_count").sort("alert_count", "rule", descending=[True, False])
        )
        latest_alerts = raised_alerts.top_k(MAX_TABLE_ROWS, by=_ALERT_SORT_COLUMNS).sort(
            _ALERT_SORT_COLUMNS, descending=True
        )
        timeline_markers = (
            raised_alerts.filter(pl.col("meter_id").is_in(detailed_meter_ids))
            .top_k(_MAX_TIMELINE_MARKERS, by=_ALERT_SORT_COLUMNS)
            .sort(_ALERT_SORT_COLUMNS)
        )
        return AlertSummary(*pl.collect_all([counts_by_rule, latest_alerts, timeline_markers], engine="streaming"))


def scan_rejected_rows(result_directory: Path) -> pl.DataFrame:
    """Return the `row_count` and the `first_line` of each `reason` in `refused.csv`, the most frequent first."""
    rejected_rows = pl.scan_csv(result_directory / "refused.csv", infer_schema=False, glob=False)
    reasons = rejected_rows.group_by("reason").agg(row_count=pl.len(), first_line=pl.col("line").cast(pl.Int64).min())
    return reasons.sort("row_count", "reason", descending=[True, False]).collect(engine="streaming")


def _round_power_columns() -> pl.Expr:
    return pl.col(_POWER_COLUMN_PATTERN).round().cast(pl.Int32, strict=False)


def _scan_daily_energy(result_directory: Path) -> pl.LazyFrame:
    """Return the rows of `energy_daily.csv`. If no tariff was set, the file has no `cost` column and `cost` is 0."""
    path = result_directory / "energy_daily.csv"
    if not path.stat().st_size:
        return pl.LazyFrame(schema=dict.fromkeys(_ENERGY_TEXT_COLUMNS, pl.String) | _ENERGY_COLUMN_TYPES)
    with path.open(encoding="utf-8") as file:
        schema = _build_energy_schema(file.readline())
    daily_rows = pl.scan_csv(path, schema=schema, glob=False)
    return daily_rows if "cost" in schema else daily_rows.with_columns(cost=0.0)


def _iter_energy_blocks(path: Path) -> Iterator[pl.LazyFrame]:
    """Yield the rows of the energy CSV file at `path` in blocks of about `_CSV_BLOCK_BYTES`.

    This bounds the memory use: one polars scan of a large CSV file prefetches hundreds of megabytes.
    """
    with path.open("rb") as file:
        header = file.readline()
        schema = _build_energy_schema(header.decode())
        while True:
            block = file.read(_CSV_BLOCK_BYTES) + file.readline()
            while _ends_in_quoted_cell(block):
                next_line = file.readline()
                if not next_line:
                    break
                block += next_line
            yield pl.scan_csv(header + block, schema=schema)
            if len(block) < _CSV_BLOCK_BYTES:
                return


def _ends_in_quoted_cell(block: bytes) -> bool:
    """Return whether `block` ends inside a quoted cell, which happens if a meter id contains a line break."""
    # The membership test is much faster than the count, and most files contain no quotation mark.
    return b'"' in block and block.count(b'"') % 2 == 1


def _build_energy_schema(header: str) -> pl.Schema:
    return pl.Schema(
        {column_name: _ENERGY_COLUMN_TYPES.get(column_name, pl.String) for column_name in header.strip().split(",")}
    )


def _sum_by_day_and_end_use(daily_rows: pl.LazyFrame, *extra_keys: str) -> pl.LazyFrame:
    return daily_rows.group_by(*extra_keys, "date", "appliance").agg(pl.sum("energy_kwh", "export_kwh", "cost"))
