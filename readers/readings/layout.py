"""Inference of the role of each column in a table of readings."""

import re
from collections.abc import Collection

import polars as pl

from ...schemas.errors import WattsiftError
from ..rows import ReadOptions
from ..tabular.numbers import NUMBER_PATTERN
from ..tabular.sheets import ChunkIterator
from ..tabular.source import TableSource
from ..tabular.table import (
    LINE_COLUMN,
    build_missing_header_error,
    is_scalar_column,
    normalize_header,
    reject_duplicate_columns,
)
from .channels import CANONICAL_HEADERS, EXPECTED_COLUMNS_DESCRIPTION
from .header_detection import MAX_COLUMNS, contains_date, find_readings_table
from .header_tokens import (
    ANNOTATION_PATTERN,
    CATEGORY_PATTERN,
    CONSUMPTION_PATTERN,
    DURATION_PATTERN,
    EXPORT_PATTERN,
    GENERATION_PATTERN,
    IMPORT_PATTERN,
    METER_ID_PATTERN,
    OTHER_QUANTITY_PATTERN,
    SENSOR_PATTERN,
    TIME_PATTERN,
    UNIT_DISPLAY_NAMES,
    find_unit,
    is_measurement_header,
    tokenize_header,
)
from .time_columns import find_time_columns, parse_interval_headers
from .timestamp_parsers import TimeColumns, TimestampParser

SAMPLE_ROWS = 20_000
"""The block size for inference, which is fixed so that the result does not depend on the caller's chunk size."""

# The two columns that unpivoting a wide table creates.
_INTERVAL_COLUMN = "#interval"
_VALUE_COLUMN = "#value"

_PERIOD_HEADER_BY_COUNT = {25: "period", 50: "settlement period", 100: "period"}
_WIDE_CHUNK_DIVISOR = 8
_MAX_DISTINCT_TEXTS = 200
_MIN_DISTINGUISHING_RATIO = 1.1
_UNIQUE_HEADERS = (*CANONICAL_HEADERS, "timestamp", "meter_id")
_NON_METER_PATTERNS = (
    OTHER_QUANTITY_PATTERN,
    ANNOTATION_PATTERN,
    CATEGORY_PATTERN,
    DURATION_PATTERN,
    GENERATION_PATTERN,
    TIME_PATTERN,
)


class ColumnLayout:
    """The roles of the columns of one table, inferred from the header and the first rows.

    Columns are named by index, as text. A wide table, which has a row for each day and a column for each interval,
    is unpivoted to a row for each interval.

    Attributes:
        headers: The header of each column, with the unit appended if the cells contain the unit.
        sample: The first chunk of about SAMPLE_ROWS rows.
        key_columns: The columns that specify the sensor, the direction or the unit of a row's value.
        sensor_columns: The `key_columns` that name a sensor.
        value_columns: The columns that may hold readings.
        candidate_meter_columns: Unrecognized columns that may identify the meter, if there is no `meter_column`.
    """

    def __init__(self, source: TableSource, options: ReadOptions, diagnostics: list[str]) -> None:
        self.source = source
        self._table = find_readings_table(source, options.encoding, diagnostics)
        header = [cell.strip() for cell in self._table.header]
        if len(header) > MAX_COLUMNS:
            raise WattsiftError(f"{source} has over {MAX_COLUMNS} columns.")
        reject_duplicate_columns(source, (name for name in map(normalize_header, header) if name in _UNIQUE_HEADERS))
        self._interval_labels = parse_interval_headers(header)
        self.headers = {str(index): cell for index, cell in enumerate(header) if index not in self._interval_labels}
        if self._interval_labels:
            has_period_numbers = "1" in self._interval_labels.values()
            interval_header = _PERIOD_HEADER_BY_COUNT[len(self._interval_labels)] if has_period_numbers else "start"
            self.headers |= {_INTERVAL_COLUMN: interval_header, _VALUE_COLUMN: "value"}
            diagnostics.append("Each row was read as a day, with a column for each interval.")

        self._unit_suffixes: dict[str, str] = {}
        sample = next((table for table, _ in self.iter_chunks(self.headers, SAMPLE_ROWS) if table.height), None)
        if sample is None:
            raise WattsiftError(f"{source} has a header but no readings.")
        self._detect_cell_units(sample)
        self.sample = self._strip_unit_suffixes(sample)
        self._tokens_by_column = {column: tokenize_header(cell) for column, cell in self.headers.items()}

        title_cells = [cell for row in self._table.title_rows for cell in row]
        self.title_unit = find_unit(" ".join(map(tokenize_header, title_cells)))
        time_columns = find_time_columns(self.sample, self.headers, title=" ".join(title_cells))
        self.time_columns = time_columns or self._find_time_column_by_header(options.encoding)
        default_timezone = options.apply_default_timezone(self.time_columns.default_timezone).effective_timezone
        self.timezone = self.time_columns.declared_timezone or default_timezone

        self.meter_column = self._find_meter_column(options.meter_column)
        self.region_column = self._find_column("region")
        self.interval_length_column = self._find_column("interval s")
        self._time_and_meter_keys = pl.DataFrame(
            {"time": self.time_columns.timestamp_parser.extract_cells(self.sample)}
        )
        if self.meter_column:
            self._time_and_meter_keys = self._time_and_meter_keys.with_columns(meter=self.sample[self.meter_column])

        assigned_columns = (
            *self.time_columns.all_columns,
            self.meter_column,
            self.region_column,
            self.interval_length_column,
        )
        unassigned_columns = [
            column
            for column in self.headers
            if column not in assigned_columns and is_scalar_column(self.sample[column])
        ]
        # `distinguishes_simultaneous_rows` reads `key_columns`, which must be empty during the inference.
        self.key_columns: list[str] = []
        self.sensor_columns = [column for column in unassigned_columns if self._is_sensor_column(column)]
        self.key_columns = [
            column for column in unassigned_columns if column in self.sensor_columns or self._is_category_column(column)
        ]
        unassigned_columns = [column for column in unassigned_columns if column not in self.key_columns]
        if self._interval_labels:
            self.value_columns = [_VALUE_COLUMN]
        else:
            self.value_columns = [column for column in unassigned_columns if self._is_value_column(column)]
        self.candidate_meter_columns: list[str] = []
        if not self.meter_column and not options.meter_column:
            self.candidate_meter_columns = [
                column for column in unassigned_columns if self._may_identify_meters(column)
            ]

    def iter_chunks(self, columns: Collection[str], chunk_rows: int) -> ChunkIterator:
        """Yield LINE_COLUMN, `columns`, and a wide table's interval and value columns, in chunks of `chunk_rows`."""
        names_by_index = {int(column): column for column in columns if column.isdigit()}
        if not self._interval_labels:
            for table, fraction_read in self._table.iter_chunks(names_by_index, chunk_rows):
                yield self._strip_unit_suffixes(table), fraction_read
            return

        interval_names_by_index = {index: str(index) for index in self._interval_labels}
        label_by_column = {str(index): label for index, label in self._interval_labels.items()}
        wide_chunk_rows = max(chunk_rows // _WIDE_CHUNK_DIVISOR, 1)
        for table, fraction_read in self._table.iter_chunks(names_by_index | interval_names_by_index, wide_chunk_rows):
            long_table = table.unpivot(
                list(label_by_column),
                index=[LINE_COLUMN, *names_by_index.values()],
                variable_name=_INTERVAL_COLUMN,
                value_name=_VALUE_COLUMN,
            )
            long_table = long_table.drop_nulls(_VALUE_COLUMN)
            long_table = long_table.with_columns(pl.col(_INTERVAL_COLUMN).replace_strict(label_by_column))
            yield long_table.sort(LINE_COLUMN, maintain_order=True), fraction_read

    def distinguishes_simultaneous_rows(self, column: str) -> bool:
        """Return whether sampled rows that have the same time, meter and `key_columns` differ in `column`."""
        row_keys = self._time_and_meter_keys.with_columns(self.sample[key_column] for key_column in self.key_columns)
        return row_keys.with_columns(self.sample[column]).n_unique() > _MIN_DISTINGUISHING_RATIO * row_keys.n_unique()

    def _detect_cell_units(self, sample: pl.DataFrame) -> None:
        """Append to `headers` the units that are suffixes of the numbers in `sample`, or cells of the first row."""
        for column, header in self.headers.items():
            cells = sample[column]
            if cells.dtype != pl.String:
                continue
            header_unit = find_unit(tokenize_header(header))
            suffixes = cells.str.extract(r"\d\s*([kKM]?[Ww][Hh]?)$").drop_nulls()
            if 2 * len(suffixes) > sample.height:
                if suffixes.n_unique() > 1:
                    raise WattsiftError(
                        f"{self.source}: the cells of {header} have several units. Convert them to one."
                    )
                unit = suffixes[0]
                if header_unit not in (None, unit.lower()):
                    raise WattsiftError(f"{self.source}: the cells of {header} are in {unit}. Correct its header.")
                self._unit_suffixes[column] = unit
            elif not contains_date([str(cell) for cell in sample.row(0)]) and _contains_number(cells[1:]):
                unit = (cells[0] or "").strip("[]()")
            else:
                continue
            # MW is also appended, so that an unsupported unit is rejected instead of being ignored.
            if unit.lower() in (*UNIT_DISPLAY_NAMES, "mw") and header_unit != unit.lower():
                self.headers[column] = f"{header} ({unit})"

    def _strip_unit_suffixes(self, table: pl.DataFrame) -> pl.DataFrame:
        return table.with_columns(
            pl.col(column).str.strip_suffix(unit).str.strip_chars()
            for column, unit in self._unit_suffixes.items()
            if column in table
        )

    def _find_column(self, expected_tokens: str) -> str | None:
        return next((column for column, tokens in self._tokens_by_column.items() if tokens == expected_tokens), None)

    def _find_time_column_by_header(self, encoding: str | None) -> TimeColumns:
        """Return the first column whose header matches TIME_PATTERN, for a table without recognized time cells."""
        for column, tokens in self._tokens_by_column.items():
            if TIME_PATTERN.search(tokens):
                return TimeColumns(TimestampParser(column), all_columns=[column])
        raise build_missing_header_error(self.source, encoding, EXPECTED_COLUMNS_DESCRIPTION)

    def _find_meter_column(self, requested_header: str | None) -> str | None:
        """Return the column that has `requested_header`, or infer the meter column if `requested_header` is None."""
        if requested_header is None:
            candidate_columns = [
                column
                for column, tokens in self._tokens_by_column.items()
                if METER_ID_PATTERN.fullmatch(tokens) and (tokens == "meter id" or self.sample[column].count())
            ]
            return min(
                candidate_columns, key=lambda column: _rank_meter_header(self._tokens_by_column[column]), default=None
            )
        for column, header in self.headers.items():
            if normalize_header(header) == normalize_header(requested_header):
                return column
        if requested_header.lower() != "none":
            raise WattsiftError(f"{self.source} has no column {requested_header!r}, which --meter-column names.")
        return None

    def _get_distinct_texts(self, column: str) -> list[str]:
        """Return the first distinct sampled cells of `column` in sorted order, or none if any cell is a number."""
        cells = self.sample[column]
        if cells.dtype.is_numeric() or re.match(NUMBER_PATTERN, str(cells[0])):
            return []
        texts = cells.drop_nulls().cast(pl.String)
        return [] if _contains_number(texts) else texts.unique().sort().head(_MAX_DISTINCT_TEXTS).to_list()

    def _is_sensor_column(self, column: str) -> bool:
        if not SENSOR_PATTERN.fullmatch(self._tokens_by_column[column]):
            return False
        if self.distinguishes_simultaneous_rows(column):
            return True
        return not self.meter_column and bool(self._get_distinct_texts(column))

    def _is_category_column(self, column: str) -> bool:
        """Return whether `column` states the unit, direction, phase or tariff of each row's value."""
        tokens = self._tokens_by_column[column]
        if ANNOTATION_PATTERN.search(tokens) or re.search("cost|price|currency", tokens):
            return False
        for cell_tokens in map(tokenize_header, self._get_distinct_texts(column)):
            direction_patterns = (IMPORT_PATTERN, EXPORT_PATTERN, CONSUMPTION_PATTERN)
            if find_unit(cell_tokens) or any(pattern.search(cell_tokens) for pattern in direction_patterns):
                return True
        has_category_header = bool(CATEGORY_PATTERN.search(tokens)) and not find_unit(tokens)
        return has_category_header and self.distinguishes_simultaneous_rows(column)

    def _is_value_column(self, column: str) -> bool:
        tokens = self._tokens_by_column[column]
        if find_unit(tokens) or normalize_header(self.headers[column]) in CANONICAL_HEADERS or tokens == "state":
            return True
        if not tokens or ANNOTATION_PATTERN.search(tokens) or DURATION_PATTERN.search(tokens):
            return False
        return not self._get_distinct_texts(column)

    def _may_identify_meters(self, column: str) -> bool:
        tokens = self._tokens_by_column[column]
        # "House", "home" and "site" denote a total in a measurement header, but may also name a column of ids.
        if is_measurement_header(re.sub("house|home|site", "", tokens)):
            return False
        if any(pattern.search(tokens) for pattern in _NON_METER_PATTERNS):
            return False
        has_low_cardinality = self.sample[column].n_unique() <= max(self.sample.height // 2, 1)
        return has_low_cardinality or bool(self._get_distinct_texts(column))


def _contains_number(cells: pl.Series) -> bool:
    return cells.cast(pl.Float64, strict=False).is_finite().any() or cells.str.contains(NUMBER_PATTERN).any()


def _rank_meter_header(tokens: str) -> int:
    """Return the rank of a meter column whose header has `tokens`. The lowest rank is preferred.

    `meter_id` ranks first, then a grid connection id, which survives meter replacements. An account id ranks last.
    """
    if tokens == "meter id":
        return 0
    if re.match("account|customer", tokens):
        return 3
    return 2 if "meter" in tokens else 1
