"""Conversion of the cells of one table to timestamps and values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import polars as pl

from ...schemas.errors import WattsiftError
from ..rows import ReadOptions
from ..tabular.dates import DateOrder
from ..tabular.numbers import DecimalMark, infer_decimal_mark, parse_numbers
from ..tabular.table import LINE_COLUMN
from ..tabular.timestamps import TimestampCandidates
from .channels import Measurement, MeasurementChannel
from .header_tokens import TARIFF_PATTERN, TIME_PATTERN, VALUE_PATTERN, tokenize_header
from .layout import SAMPLE_ROWS, ColumnLayout

VALUE_COLUMNS = ("watts", "export_w", "energy_kwh", "export_kwh")
"""The columns of parsed rows that hold readings."""

SUM_DECIMALS = 9
"""Scaled and summed values are rounded to this precision, to remove floating-point error."""

SCAN_ROWS = 5 * SAMPLE_ROWS
"""The block size for inference that scans an entire table."""

_KEY_COLUMN = "#key"
_MAX_SENSORS = 500
_SAMPLE_ROWS_PER_SENSOR = 2000
_MAX_CHECKED_HEADER_ROWS = 100


class _ChannelLocation(NamedTuple):
    column: str
    row_key: str
    """The joined `key_columns` of the channel's rows, or an empty string if the table has no `key_columns`."""


class TableParser:
    """Parses the table that `layout` describes.

    Call `sample_channels` and `set_measurements` first, then `parse_chunk` for each result of `iter_cell_chunks`, and
    finally `validate_table`.
    """

    def __init__(self, layout: ColumnLayout, options: ReadOptions, date_order: DateOrder | None) -> None:
        self.layout = layout
        self.cell_counts = Counter[str]()
        """The number of parsed `timestamps`, `local_times`, `values` and `apparent_values`."""
        self.selected_channels: list[MeasurementChannel] = []
        """The channels of the measurements that are in this table."""
        self._date_order: DateOrder | None = date_order
        self._decimal_mark_option: DecimalMark | None = options.decimal
        self._decimal_mark: DecimalMark | None = options.decimal
        self._measurements: Sequence[Measurement] = ()
        self._locations: dict[str, _ChannelLocation] = {}
        self._runs_by_candidate: dict[str, list[str]] = {}
        """The run values parsed so far, for each candidate meter column in which every value forms one run."""

    @property
    def channel_names(self) -> list[str]:
        return list(self._locations)

    @property
    def channel_groups(self) -> dict[str, tuple[str, ...]]:
        """The names of the selected channels that share their rows, by row key."""
        groups: dict[str, tuple[str, ...]] = {}
        for channel in self.selected_channels:
            row_key = self._locations[channel.name].row_key
            groups[row_key] = (*groups.get(row_key, ()), channel.name)
        return groups

    def sample_channels(self) -> list[MeasurementChannel]:
        """Return a channel for each combination of row key and value column, and add each to `_locations`."""
        layout = self.layout
        channels = []
        for (row_key,), cells in self._sample_rows_by_key().partition_by(_KEY_COLUMN, as_dict=True).items():
            meter_ids = cells[layout.meter_column] if layout.meter_column else pl.zeros(cells.height, eager=True)
            rows = pl.DataFrame({"meter": meter_ids, "time_ms": self._parse_timestamps(cells)["first_fold_ms"]})
            for column in layout.value_columns:
                header = layout.headers[column]
                has_generic_header = VALUE_PATTERN.fullmatch(tokenize_header(header))
                name = row_key if row_key and has_generic_header else f"{row_key} {header}".strip()
                if name in self._locations:
                    name = f"{name} (column {int(column) + 1})"
                self._locations[name] = _ChannelLocation(column, row_key)
                parsed_values = parse_numbers(
                    cells[column], self._decimal_mark_option, may_be_thousands=False
                ).fill_nan(None)
                sample = rows.with_columns(value=parsed_values).sort("time_ms", maintain_order=True)
                channels.append(MeasurementChannel(name, sample, layout.title_unit))
        return channels

    def set_measurements(self, measurements: Sequence[Measurement]) -> None:
        """Set the `measurements` to parse, which may include channels of other tables."""
        self._measurements = measurements
        self.selected_channels = [
            channel
            for measurement in measurements
            for channel in measurement.channels
            if channel.name in self._locations
        ]

    def iter_cell_chunks(self, chunk_rows: int) -> Iterator[pl.DataFrame]:
        """Yield the unparsed rows of the selected channels, in non-empty chunks of about `chunk_rows` rows."""
        layout = self.layout
        value_columns = self._selected_columns
        candidate_columns = [column for column in layout.candidate_meter_columns if column not in value_columns]
        for column in candidate_columns:
            if layout.distinguishes_simultaneous_rows(column):
                raise self._build_meter_column_error(column)
        self._runs_by_candidate = {column: [] for column in candidate_columns}
        columns = {
            *layout.time_columns.used_columns,
            *layout.key_columns,
            *value_columns,
            *candidate_columns,
            *filter(None, [layout.meter_column, layout.region_column, layout.interval_length_column]),
        }
        for cells, _ in layout.iter_chunks(columns, chunk_rows):
            if layout.key_columns:
                cells = self._add_row_keys(cells).filter(pl.col(_KEY_COLUMN).is_in(list(self.channel_groups)))
            self._update_candidate_runs(cells)
            if cells.height:
                yield cells

    def parse_chunk(
        self, cells: pl.DataFrame, default_meter_id: str, group_index_by_key: dict[str, int]
    ) -> tuple[pl.DataFrame, TimestampCandidates]:
        """Return the readings in `cells`, with `time_ms` in the first fold, and all candidates for their timestamps.

        `default_meter_id` applies if the table has no meter column. `group_index_by_key` maps each key of
        `channel_groups` to the value of the `channel_group` column.
        """
        layout = self.layout
        timestamps = self._parse_timestamps(cells)
        time_ms = timestamps["first_fold_ms"]
        if time_ms.null_count():
            precedes_readings = time_ms.is_null() & time_ms.backward_fill().is_not_null()
            self._reject_second_header(cells.filter(precedes_readings))

        if layout.key_columns:
            group_index = pl.col(_KEY_COLUMN).replace_strict(group_index_by_key)
        else:
            group_index = pl.lit(group_index_by_key[""])
        table = cells.select(
            line=LINE_COLUMN,
            meter_id=self._build_meter_id_expression(default_meter_id),
            time_ms=time_ms,
            channel_group=group_index.cast(pl.UInt16),
        )
        table = table.with_columns(**self._build_value_expressions(cells))
        if layout.region_column:
            table = table.with_columns(region=cells[layout.region_column].cast(pl.String))
        if layout.interval_length_column:
            lengths_s = parse_numbers(cells[layout.interval_length_column], self._decimal_mark, may_be_thousands=False)
            table = table.with_columns(interval_s=lengths_s)
        elif layout.time_columns.has_interval_lengths:
            lengths_s = layout.time_columns.compute_interval_lengths_s(
                cells, timestamps, layout.timezone, self._date_order
            )
            table = table.with_columns(interval_s=lengths_s)

        self.cell_counts.update(
            timestamps=time_ms.count(),
            local_times=timestamps["local_time"].count(),
            values=sum(table[name].count() for name in VALUE_COLUMNS if name in table),
            apparent_values=int(table["apparent"].sum()) if "apparent" in table else 0,
        )
        return table, timestamps

    def validate_table(self) -> None:
        """Raise a WattsiftError if the parsed rows have no timestamp, no value, or an undeclared meter column."""
        if not self.cell_counts["timestamps"]:
            raise self._build_unparsed_column_error(self._date_column, expected="date and time")
        if not self.cell_counts["values"]:
            raise self._build_unparsed_column_error(self._selected_columns[0], expected="number")
        # Reading several meters as one would silently produce a wrong result. The values of a meter column form
        # contiguous runs or share their timestamps, and those of a voltage or a tariff do neither.
        for column, runs in self._runs_by_candidate.items():
            if len(runs) > 1:
                raise self._build_meter_column_error(column)

    @property
    def _date_column(self) -> str:
        return self.layout.time_columns.timestamp_parser.date_column

    @property
    def _selected_columns(self) -> list[str]:
        return list(dict.fromkeys(self._locations[channel.name].column for channel in self.selected_channels))

    def _parse_timestamps(self, cells: pl.DataFrame) -> TimestampCandidates:
        time_columns = self.layout.time_columns
        return time_columns.timestamp_parser.parse_candidates(
            cells, self.layout.timezone, self._date_order, is_interval_end=time_columns.timestamp_position == "end"
        )

    def _add_row_keys(self, cells: pl.DataFrame) -> pl.DataFrame:
        key_cells = [pl.col(column).cast(pl.String) for column in self.layout.key_columns]
        row_key = pl.concat_str(key_cells, separator=" ", ignore_nulls=True) if key_cells else pl.lit("")
        return cells.with_columns(row_key.alias(_KEY_COLUMN))

    def _sample_rows_by_key(self) -> pl.DataFrame:
        """Return the first rows of each row key. The entire table is scanned, since a sensor may start in any row."""
        layout = self.layout
        if not layout.key_columns:
            return self._add_row_keys(layout.sample)
        columns = {*layout.time_columns.used_columns, *layout.key_columns, *layout.value_columns}
        if layout.meter_column:
            columns.add(layout.meter_column)
        sample = pl.DataFrame()
        for cells, _ in layout.iter_chunks(columns, SCAN_ROWS):
            sample = pl.concat([sample, self._add_row_keys(cells)], how="diagonal")
            sample = sample.filter(pl.int_range(pl.len()).over(_KEY_COLUMN) < _SAMPLE_ROWS_PER_SENSOR)
            if sample[_KEY_COLUMN].n_unique() > _MAX_SENSORS:
                raise WattsiftError(
                    f"{layout.source} has over {_MAX_SENSORS} sensors. "
                    "If they are meters, name their column with --meter-column."
                )
        return sample

    def _update_candidate_runs(self, cells: pl.DataFrame) -> None:
        """Extend the runs of each candidate meter column with `cells`, and drop a column in which a value recurs."""
        for column, runs in list(self._runs_by_candidate.items()):
            new_runs = cells[column].drop_nulls().cast(pl.String).rle().struct["value"].head(SAMPLE_ROWS).to_list()
            continues_last_run = new_runs[:1] == runs[-1:]
            runs += new_runs[1:] if continues_last_run else new_runs
            if len(set(runs)) < len(runs) or len(runs) >= SAMPLE_ROWS:
                del self._runs_by_candidate[column]

    def _reject_second_header(self, rows_without_time: pl.DataFrame) -> None:
        """Raise a WattsiftError if one of `rows_without_time` is the header of a different table.

        The rows of that table, such as gas readings, would otherwise be read as rows of the first table.
        """
        layout = self.layout
        for column in self._selected_columns:
            rows = rows_without_time.select(
                LINE_COLUMN, time=pl.col(self._date_column).cast(pl.String), value=pl.col(column).cast(pl.String)
            )
            rows = rows.filter(~pl.col("time").str.contains(r"\d"), pl.col("value").str.contains(r"^\p{L}"))
            rows = rows.unique(["time", "value"], maintain_order=True).head(_MAX_CHECKED_HEADER_ROWS)
            for line_number, time_cell, value_cell in rows.rows():
                # This is a prefix test because a unit from the cells may have been appended to the header.
                is_repeated_header = layout.headers[column].startswith(value_cell)
                if column.isdigit() and TIME_PATTERN.search(tokenize_header(time_cell)) and not is_repeated_header:
                    raise WattsiftError(
                        f"{layout.source}, line {line_number}, starts another table, of {value_cell!r}. Keep one."
                    )

    def _build_meter_id_expression(self, default_meter_id: str) -> pl.Expr:
        meter_column = self.layout.meter_column
        if not meter_column:
            return pl.lit(default_meter_id)
        meter_id = pl.col(meter_column).cast(pl.String)
        # Some files write ="0123", so that a spreadsheet keeps all the digits.
        if str(self.layout.sample[meter_column][0]).startswith('="'):
            return meter_id.str.strip_chars('="')
        return meter_id

    def _build_value_expressions(self, cells: pl.DataFrame) -> dict[str, pl.Expr]:
        """Return an expression for each value column and flag of `cells`. A row uses the first non-null measurement."""
        expressions: dict[str, pl.Expr] = {}
        for measurement in self._measurements:
            import_sum = self._sum_channels(cells, measurement, measurement.import_channels)
            export_sum = self._sum_channels(cells, measurement, measurement.export_channels)
            if not measurement.import_channels:
                import_sum = (
                    export_sum * 0
                )  # The import is zero in the rows that have an export, and null in the others.
            preferred_watts = expressions.get("watts", pl.lit(None, pl.Float64))
            if measurement.kind == "power":
                if measurement.channels[0].is_apparent:
                    is_fallback = preferred_watts.is_null() & import_sum.is_not_null()
                    expressions["apparent"] = expressions.get("apparent", pl.lit(False)) | is_fallback
                expressions["watts"] = preferred_watts.fill_null(import_sum) if "watts" in expressions else import_sum
            else:
                expressions["energy_kwh"] = pl.when(preferred_watts.is_null()).then(import_sum)
                expressions["register"] = preferred_watts.is_null() & (measurement.kind == "register")
            if measurement.export_channels:
                export_sum = self._mask_invalid_rows(cells, measurement, import_sum, export_sum)
                expressions["export_w" if measurement.kind == "power" else "export_kwh"] = export_sum.abs()
        return expressions

    def _mask_invalid_rows(
        self, cells: pl.DataFrame, measurement: Measurement, import_sum: pl.Expr, export_sum: pl.Expr
    ) -> pl.Expr:
        """Return `export_sum`, with null in the rows of `cells` whose import cell is non-numeric text.

        A blank import in a row with an export is later read as zero, but an invalid import invalidates the row.
        """
        if self.layout.key_columns:
            return export_sum
        for channel in measurement.import_channels:
            location = self._locations.get(channel.name)
            if location and cells[location.column].dtype == pl.String:
                is_blank = ~cells[location.column].str.contains(r"\w").fill_null(False)
                export_sum = pl.when(import_sum.is_not_null() | is_blank).then(export_sum)
        return export_sum

    def _sum_channels(
        self, cells: pl.DataFrame, measurement: Measurement, channels: list[MeasurementChannel]
    ) -> pl.Expr:
        """Return, for each row of `cells`, the sum in W or kWh of the `channels` that have that row's key."""
        values_by_key: dict[str, dict[MeasurementChannel, pl.Expr]] = {}
        for channel in channels:
            if location := self._locations.get(channel.name):
                value = pl.lit(self._parse_values(cells[location.column]))
                if channel.unit_scale != 1:
                    value = (value * channel.unit_scale).round(SUM_DECIMALS)
                values_by_key.setdefault(location.row_key, {})[channel] = value
        totals = []
        for row_key, values_by_channel in values_by_key.items():
            total = _sum_values(measurement, values_by_channel)
            totals.append(pl.when(cells[_KEY_COLUMN] == row_key).then(total) if self.layout.key_columns else total)
        return pl.coalesce(totals) if totals else pl.lit(None, pl.Float64)

    def _parse_values(self, column: pl.Series) -> pl.Series:
        """Parse `column` as numbers. The table's decimal mark is inferred when the first cell with a mark appears."""
        if not self._decimal_mark and column.dtype == pl.String and column.str.contains("[.,]").any():
            columns = self._selected_columns
            blocks = (
                pl.concat([table[name].cast(pl.String) for name in columns]).alias(self.selected_channels[0].name)
                for table, _ in self.layout.iter_chunks(columns, SAMPLE_ROWS)
            )
            may_be_thousands = any(channel.unit in ("w", "va", "wh") for channel in self.selected_channels)
            self._decimal_mark = infer_decimal_mark(blocks, may_be_thousands)
        return parse_numbers(column, self._decimal_mark or ".", may_be_thousands=False)

    def _build_unparsed_column_error(self, column: str, expected: str) -> WattsiftError:
        first_row = self.layout.sample.row(0, named=True)
        return WattsiftError(
            f"{self.layout.source}: no {self.layout.headers[column]} is a {expected}. "
            f"Line {first_row[LINE_COLUMN]} has {first_row[column]!r}."
        )

    def _build_meter_column_error(self, column: str) -> WattsiftError:
        header = self.layout.headers[column]
        return WattsiftError(
            f"{self.layout.source} has no meter_id column. If {header} names the meter, pass --meter-column "
            f"{header!r}; if there is one meter, pass --meter-column none."
        )


def _sum_values(measurement: Measurement, values_by_channel: dict[MeasurementChannel, pl.Expr]) -> pl.Expr:
    """Return the sum of `values_by_channel`, whose channels belong to `measurement` and share their rows."""
    if len(values_by_channel) == 1:
        return next(iter(values_by_channel.values()))
    # A tariff cell is blank outside the tariff's hours. A blank phase or register is missing, so the sum is null.
    are_tariffs = measurement.kind != "register" and all(
        channel.matches_pattern(TARIFF_PATTERN) for channel in values_by_channel
    )
    terms = [
        value.fill_null(0) if are_tariffs or channel.is_empty else value for channel, value in values_by_channel.items()
    ]
    has_any_value = pl.any_horizontal(value.is_not_null() for value in values_by_channel.values())
    return pl.when(has_any_value).then(reduce(add, terms).round(SUM_DECIMALS))
