"""Reads a table, or a directory of tables, whose layout has to be inferred."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import polars as pl

from ...schemas.errors import WattsiftError
from ...schemas.reading_table import TimestampPosition
from ..rows import ReadOptions
from ..tabular.dates import DateOrder, get_vendor_date_order, infer_date_order
from ..tabular.source import DataFrameSource, TableSource
from ..tabular.timestamps import compute_time_direction, filter_ambiguous_rows, is_second_fold
from .channel_selection import select_measurements
from .layout import ColumnLayout
from .table_parser import SCAN_ROWS, TableParser

_TABLE_SUFFIXES = {".csv", ".tsv", ".parquet", ".jsonl", ".ndjson", ".xlsx", ".xls", ".gz"}
_MAX_FILES = 2000


class TabularSource:
    """Parses `source` to rows with `line`, `meter_id`, `time_ms` and the available value columns.

    Exported power is in `export_w`, and is not yet subtracted from `watts`.

    Attributes:
        needs_summing: Whether one reading may be spread over several rows. If so, the rows also have a `channel_group`
            and a `file_index`, and must be passed to `sum_channel_groups`.
        timestamp_position: Whether a timestamp marks the start or the end of an interval, or None if unspecified.
        second_fold_times: The `row_index` and `second_fold_ms` of the rows whose ambiguous local time is the second
            occurrence. Complete only after `iter_chunks` is exhausted.
    """

    def __init__(self, source: TableSource, options: ReadOptions, diagnostics: list[str]) -> None:
        self.source = source
        self._options = options
        self._diagnostics = diagnostics
        layouts = [ColumnLayout(table_source, options, diagnostics) for table_source in _list_tables(source)]
        self._date_order: DateOrder | None = options.date_order or _infer_shared_date_order(source, layouts)
        parsers = [TableParser(layout, options, self._date_order) for layout in layouts]

        # The order is reversed so that a channel that is in several tables uses the sample of the first table.
        channels_by_name = {
            channel.name: channel for parser in reversed(parsers) for channel in parser.sample_channels()
        }
        channel_names = dict.fromkeys(name for parser in parsers for name in parser.channel_names)
        channels = [channels_by_name[name] for name in channel_names]
        self._selection_diagnostics: list[str] = []
        self.measurements = select_measurements(source, channels, options, self._selection_diagnostics)
        for parser in parsers:
            parser.set_measurements(self.measurements)
        self._parsers = [parser for parser in parsers if parser.selected_channels]

        used_layouts = [parser.layout for parser in self._parsers]
        row_keys = {row_key for parser in self._parsers for row_key in parser.channel_groups}
        self.table_count = len(used_layouts)
        self.needs_summing = len(row_keys) > 1 or self.table_count > 1
        self.has_sensor_columns = any(layout.sensor_columns for layout in used_layouts)
        self.has_canonical_headers = all(
            channel.has_canonical_header for measurement in self.measurements for channel in measurement.channels
        )
        self.timestamp_position: TimestampPosition | None = _get_shared_timestamp_position(used_layouts)
        self.second_fold_times = pl.DataFrame(schema={"row_index": pl.Int64, "second_fold_ms": pl.Int64})
        self._index_by_group: dict[tuple[str, ...], int] = {}
        self._row_count = 0

    @property
    def channel_groups(self) -> list[tuple[str, ...]]:
        """The channel names of each group of channels that share their rows, indexed by `channel_group`."""
        return list(self._index_by_group)

    def iter_chunks(self, chunk_rows: int) -> Iterator[pl.DataFrame]:
        """Yield the parsed rows of all tables in chunks of about `chunk_rows` rows. Call this only once."""
        for file_index, parser in enumerate(self._parsers):
            for table in self._parse_table(parser, chunk_rows):
                if self.needs_summing:
                    yield table.with_columns(file_index=pl.lit(file_index, pl.UInt16))
                else:
                    yield table.drop("channel_group")
            parser.validate_table()
            self._report_table_assumptions(parser)
        if self.table_count > 1:
            self._add_diagnostic(f"The directory's {self.table_count} tables were read as one.")
        if not any(parser.layout.meter_column for parser in self._parsers):
            self._add_diagnostic(f"There is no meter_id column, so the meter is named {self._default_meter_id!r}.")
        self._diagnostics.extend(self._selection_diagnostics)

    @property
    def _default_meter_id(self) -> str:
        if isinstance(self.source, DataFrameSource):
            return self.source.stem
        if self.source.is_dir():
            return self.source.resolve().name
        return Path(self.source.name.removesuffix(".gz")).stem

    def _parse_table(self, parser: TableParser, chunk_rows: int) -> Iterator[pl.DataFrame]:
        """Yield the chunks that `parser` parses, then append the rows in a second fold to `second_fold_times`."""
        ambiguous_chunks = []
        time_direction = 0
        last_time_ms = pl.Series(dtype=pl.Int64)
        for cells in parser.iter_cell_chunks(chunk_rows):
            group_index_by_key = {
                row_key: self._index_by_group.setdefault(channel_names, len(self._index_by_group))
                for row_key, channel_names in parser.channel_groups.items()
            }
            table, timestamps = parser.parse_chunk(cells, self._default_meter_id, group_index_by_key)
            if timestamps["local_time"].count():
                time_ms = timestamps["first_fold_ms"].drop_nulls()
                time_direction += compute_time_direction(pl.concat([last_time_ms, time_ms]))
                if not time_ms.is_empty():
                    last_time_ms = time_ms.tail(1)
                timestamps = timestamps.with_columns(
                    series=table.select(pl.struct("meter_id", "channel_group")).to_series(),
                    row_index=pl.int_range(self._row_count, self._row_count + table.height),
                )
                ambiguous_chunks.append(filter_ambiguous_rows(timestamps))
            self._row_count += table.height
            yield table
        if ambiguous_chunks:
            ambiguous_rows = pl.concat(ambiguous_chunks)
            second_fold_rows = ambiguous_rows.filter(is_second_fold(ambiguous_rows, is_descending=time_direction < 0))
            second_fold_times = second_fold_rows.select("row_index", "second_fold_ms")
            self.second_fold_times = pl.concat([self.second_fold_times, second_fold_times])

    def _add_diagnostic(self, message: str) -> None:
        if message not in self._diagnostics:
            self._diagnostics.append(message)

    def _report_table_assumptions(self, parser: TableParser) -> None:
        """Add diagnostics about the apparent power, the zone and the date order of the table of `parser`."""
        if apparent_count := parser.cell_counts["apparent_values"]:
            self._add_diagnostic(
                f"{apparent_count:,} rows have apparent power only, which was used as if it were active power."
            )
        if parser.cell_counts["local_times"]:
            self._add_diagnostic(_describe_timezone(parser.layout, self._options.effective_timezone))
        if self._date_order and not self._options.date_order:
            first_field = "day" if self._date_order == "dmy" else "month"
            self._add_diagnostic(f"Dates were read with the {first_field} first; --date-order changes that.")


def _list_tables(source: TableSource) -> Sequence[TableSource]:
    """Return the table files in the directory `source`, except hidden and lock files, or else `[source]`."""
    if isinstance(source, DataFrameSource) or not source.is_dir():
        return [source]
    paths = sorted(
        path for path in source.iterdir() if path.suffix.lower() in _TABLE_SUFFIXES and path.name[0] not in ".~"
    )
    if not 0 < len(paths) <= _MAX_FILES:
        raise WattsiftError(
            f"{source} should contain from 1 to {_MAX_FILES:,} tables, such as CSV files. "
            "Give a Green Button, DSMR or HDF5 file by its own name."
        )
    return paths


def _iter_timestamp_text(layout: ColumnLayout) -> Iterator[pl.Series]:
    """Yield the sampled, then all, timestamps of `layout` as blocks of text. Typed timestamps yield nothing."""
    timestamp_parser = layout.time_columns.timestamp_parser
    sampled_cells = timestamp_parser.extract_cells(layout.sample)
    if sampled_cells.dtype.is_temporal():
        return
    yield sampled_cells.cast(pl.String)
    for table, _ in layout.iter_chunks(layout.time_columns.used_columns, SCAN_ROWS):
        yield timestamp_parser.extract_cells(table).cast(pl.String)


def _infer_shared_date_order(source: TableSource, layouts: list[ColumnLayout]) -> DateOrder | None:
    """Infer one date order for all `layouts`, falling back to the vendor's order if the dates are ambiguous."""
    try:
        return infer_date_order(chain.from_iterable(map(_iter_timestamp_text, layouts)))
    except WattsiftError as error:
        date_header = layouts[0].headers[layouts[0].time_columns.timestamp_parser.date_column]
        if vendor_order := get_vendor_date_order(date_header):
            return vendor_order
        raise WattsiftError(f"{source}: {error}") from error


def _get_shared_timestamp_position(layouts: list[ColumnLayout]) -> TimestampPosition | None:
    position = layouts[0].time_columns.timestamp_position
    for layout in layouts:
        if layout.time_columns.timestamp_position != position:
            raise WattsiftError(
                f"{layouts[0].source} and {layout.source} mark their intervals differently. Read them separately."
            )
    return position


def _describe_timezone(layout: ColumnLayout, calendar_timezone: str) -> str:
    """Return the diagnostic for the zone of the local times of `layout`. Days begin in `calendar_timezone`."""
    is_same_zone = layout.timezone == calendar_timezone
    if layout.time_columns.declared_timezone:
        message = f"Times were read as {layout.timezone}, which the file names"
        if is_same_zone:
            return f"{message}."
    else:
        message = f"Times without a zone were read as {layout.timezone}"
    if not is_same_zone:
        message += f". Days begin in {calendar_timezone}"
    return f"{message}; --timezone changes that."
