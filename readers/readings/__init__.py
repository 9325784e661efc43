"""Reads meter readings from a file, a directory or a DataFrame, as tables in processing order.

Whether the rows need sorting, and their spacing, are known only after the last row. The source is therefore parsed once
into a spool, from which the tables are then read.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ...processors.meter.file_rules.conversion import convert_readings
from ...processors.meter.file_rules.spacing import SpacingAnalyzer
from ...processors.meter.settings import MeterSettings
from ...schemas.errors import WattsiftError
from ...schemas.reading_table import MAX_POWER_SPACING_S, TimestampPosition
from ..formats.dispatch import read_detected_format
from ..rows import ReadingsFile, ReadingsStream, ReadOptions
from ..tabular.names import MeterIdEncoder, report_similar_names
from ..tabular.sheets import ChunkIterator
from ..tabular.source import TableInput, TableSource, to_table_source
from ..tabular.spool import TableSpool, rechunk_tables, sort_by_time
from ..tabular.table import CHUNK_ROWS, translate_read_errors
from .channel_sums import sum_channel_groups
from .tabular_source import TabularSource

_MAX_CORRECTION_FRACTION = 0.3
"""The fraction of the rows that may correct an earlier row with the same timestamp."""
_MAX_LATE_PERCENT = 1
_MIN_TOLERATED_LATE_ROWS = 2


def read_readings(
    source: TableInput,
    options: ReadOptions | None = None,
    settings: MeterSettings | float | None = None,
    *,
    grace_s: float | None = None,
) -> ReadingsFile:
    """Read all chunks of `source` with `stream_readings`, and return them as one table.

    Args:
        source: The path of a file or a directory, or a polars or pandas DataFrame.
        options: Overrides for the properties that are otherwise inferred from `source`.
        settings: The settings, of which `timezone`, `interval_stamp`, `max_gap_s` and `grace_s` apply. A number is
            the value of `grace_s`, with defaults for the other settings.
    """
    if settings is None:
        settings = MeterSettings() if grace_s is None else grace_s
    if not isinstance(settings, MeterSettings):
        settings = MeterSettings().model_copy(update={"grace_s": settings})
    stream = stream_readings(source, options or ReadOptions(), settings)
    return ReadingsFile(pl.concat([table for table, _ in stream.chunks], rechunk=True), stream.diagnostics)


def stream_readings(
    source: TableInput, options: ReadOptions, settings: MeterSettings, chunk_rows: int = CHUNK_ROWS
) -> ReadingsStream:
    """Return the readings of `source` in chunks of `chunk_rows` rows.

    All of `source` is parsed eagerly, so that parse errors are raised by this call and not during iteration.
    """
    source = to_table_source(source)
    options = options.apply_default_timezone(settings.timezone)
    diagnostics: list[str] = []
    encoder = MeterIdEncoder()
    with translate_read_errors(source):
        rows = _parse_source(source, options, settings.max_gap_s, encoder, diagnostics, chunk_rows)
        meter_ids = encoder.meter_ids
        profile = _profile_rows(rows, settings, len(meter_ids))
        is_power_log = profile.has_power and (profile.spacings["median_s"] <= settings.max_gap_s).any()
        if _needs_sorting(profile.analyzer, is_power_log):
            diagnostics.append("The rows were not in time order, and were sorted.")
            rows.sort_by_time(chunk_rows)
            profile = _profile_rows(rows, settings, len(meter_ids))
        if rows.is_layout_inferred and not is_power_log:
            _reject_conflicting_rows(source, rows, profile.analyzer)
    if not rows.spool.row_count:
        raise WattsiftError(f"{source} has no readings.")
    report_similar_names(meter_ids, "meters", diagnostics)
    _report_spacing(profile, rows.timestamp_position, settings, diagnostics)

    def iter_chunks() -> ChunkIterator:
        yielded_row_count = 0
        for table in rechunk_tables(rows, chunk_rows):
            yielded_row_count += table.height
            readings = convert_readings(
                table.with_columns(meter_id=meter_ids.gather(table["meter"])),
                profile.spacings,
                settings.max_gap_s,
                source_position=rows.timestamp_position or settings.interval_stamp,
                target_position=settings.interval_stamp,
            )
            yield readings, yielded_row_count / rows.spool.row_count

    return ReadingsStream(iter_chunks(), diagnostics)


@dataclass
class _ParsedRows:
    """The parsed rows of a source, with integer `meter` codes instead of ids. Supports repeated iteration."""

    spool: TableSpool
    timestamp_position: TimestampPosition | None
    """Whether a timestamp marks the start or the end of an interval, or None if the source does not specify that."""
    is_layout_inferred: bool = False
    """Whether the source is a table without canonical headers, whose columns may have been misinterpreted."""
    second_fold_times: pl.DataFrame | None = None
    """The `second_fold_ms` that replaces the `time_ms` of the row at each `row_index` of `spool`."""

    def __iter__(self) -> Iterator[pl.DataFrame]:
        start_index = 0
        for table in self.spool:
            stop_index = start_index + table.height
            if self.second_fold_times is not None and self.second_fold_times.height:
                override_rows = self.second_fold_times.filter(
                    pl.col("row_index").is_between(start_index, stop_index, closed="left")
                )
                time_ms = (
                    table["time_ms"]
                    .clone()
                    .scatter(override_rows["row_index"] - start_index, override_rows["second_fold_ms"])
                )
                table = table.with_columns(time_ms)
            start_index = stop_index
            yield table

    def sort_by_time(self, partition_rows: int) -> None:
        """Replace `spool` with the sorted rows, to which `second_fold_times` has been applied."""
        may_spill = self.spool.may_spill
        self.spool = TableSpool(sort_by_time(self, partition_rows, may_spill=may_spill), may_spill=may_spill)
        self.second_fold_times = None


@dataclass(frozen=True)
class _RowProfile:
    """The order, the spacing and the kinds of the parsed rows."""

    analyzer: SpacingAnalyzer
    spacings: pl.DataFrame
    has_power: bool
    has_intervals: bool


def _parse_source(
    source: TableSource,
    options: ReadOptions,
    max_gap_s: float,
    encoder: MeterIdEncoder,
    diagnostics: list[str],
    chunk_rows: int,
) -> _ParsedRows:
    # A DataFrame already fits in memory, so its rows are never written to disk.
    may_spill = isinstance(source, Path)

    def spool_tables(tables: Iterable[pl.DataFrame]) -> TableSpool:
        encoded_tables = (
            table.with_columns(meter=encoder.encode_ids(table["meter_id"])).drop("meter_id") for table in tables
        )
        return TableSpool(encoded_tables, may_spill=may_spill)

    chunks = read_detected_format(source, options, diagnostics) if isinstance(source, Path) else None
    if chunks is not None:
        return _ParsedRows(spool_tables(table for table, _ in chunks), timestamp_position="start")

    tabular_source = TabularSource(source, options, diagnostics)
    rows = _ParsedRows(
        spool_tables(tabular_source.iter_chunks(chunk_rows)),
        timestamp_position=tabular_source.timestamp_position,
        is_layout_inferred=not tabular_source.has_canonical_headers,
        second_fold_times=tabular_source.second_fold_times,
    )
    if tabular_source.needs_summing:
        rows.sort_by_time(chunk_rows)
        summed_tables = sum_channel_groups(tabular_source, rows.spool, max_gap_s, diagnostics)
        rows.spool = TableSpool(summed_tables, may_spill=may_spill)
    return rows


def _profile_rows(rows: _ParsedRows, settings: MeterSettings, meter_count: int) -> _RowProfile:
    analyzer = SpacingAnalyzer(settings.grace_s)
    has_power = False
    has_intervals = False
    for table in rows:
        analyzer.add_readings(table)
        if "watts" in table:
            has_power |= table["watts"].count() > 0
        if "energy_kwh" in table:
            has_intervals |= (table["energy_kwh"].is_not_null() & ~table["register"].fill_null(False)).any()
    return _RowProfile(analyzer, analyzer.compute_spacings(meter_count), has_power, has_intervals)


def _needs_sorting(analyzer: SpacingAnalyzer, is_power_log: bool) -> bool:
    """Return whether the rows that `analyzer` has processed must be sorted by time.

    If `is_power_log` is true, arrival order is kept despite a few late rows, to match the behaviour on the stream.
    """
    if is_power_log:
        return analyzer.late_count > max(analyzer.row_count * _MAX_LATE_PERCENT // 100, _MIN_TOLERATED_LATE_ROWS)
    return analyzer.backward_step_count > 0


def _reject_conflicting_rows(source: TableSource, rows: _ParsedRows, analyzer: SpacingAnalyzer) -> None:
    """Raise a WattsiftError if many `rows` have different values for the same meter and timestamp.

    A few such rows are corrections. Many indicate a second quantity that the inference failed to separate.
    """
    if analyzer.repeated_timestamp_count <= _MAX_CORRECTION_FRACTION * analyzer.row_count:
        return
    conflicting_row_count = 0
    for table in rows:
        distinct_rows = table.drop_nulls("time_ms").drop("line").unique()
        conflicting_row_count += distinct_rows.height - distinct_rows.n_unique(["meter", "time_ms"])
    if conflicting_row_count > _MAX_CORRECTION_FRACTION * rows.spool.row_count:
        raise WattsiftError(
            f"{source} has different values for the same times in {conflicting_row_count:,} rows. If a column "
            "distinguishes them, name it with --meter-column. If the file is several tables, keep the whole home's."
        )


def _report_spacing(
    profile: _RowProfile, timestamp_position: TimestampPosition | None, settings: MeterSettings, diagnostics: list[str]
) -> None:
    """Append to `diagnostics` the interpretation of the spacings in `profile` and of `timestamp_position`."""
    spacings = profile.spacings
    is_on_wide_grid = (pl.col("grid_s") > settings.max_gap_s).fill_null(False)
    is_power_series = pl.col("series") % 2 == 0
    has_mean_power = profile.has_power and spacings.select((is_on_wide_grid & is_power_series).any()).item()
    if has_mean_power:
        diagnostics.append(f"Power on a grid wider than {settings.max_gap_s:g} s was read as each interval's mean.")

    max_spacing_s = spacings.filter(~is_on_wide_grid).select(pl.max("median_s")).item() or 0
    if profile.has_power and not profile.has_intervals and max_spacing_s > MAX_POWER_SPACING_S:
        diagnostics.append(f"Readings come up to {max_spacing_s:.0f} s apart. Detecting appliances needs 60 s or less.")
    if profile.has_intervals and not profile.has_power and (spacings["median_s"] <= MAX_POWER_SPACING_S).any():
        diagnostics.append("Energy of a minute or less was turned into power.")

    if not (has_mean_power or profile.has_intervals):
        return
    if timestamp_position:
        diagnostics.append(f"Each time is its interval's {timestamp_position}, as the file shows.")
    else:
        other_position = "start" if settings.interval_stamp == "end" else "end"
        diagnostics.append(
            f"Times were read as each interval's {settings.interval_stamp}; "
            f"--set interval_stamp={other_position} changes it."
        )
