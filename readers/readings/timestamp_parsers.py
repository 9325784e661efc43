"""Parsers for the time columns of a table of readings."""

from dataclasses import dataclass

import polars as pl

from ...schemas.reading_table import TimestampPosition
from ..tabular.dates import SECONDS_PER_DAY, DateOrder
from ..tabular.timestamps import TimestampCandidates, compute_period_starts, parse_timestamp_candidates

_FOLD_COLUMNS = ("first_fold_ms", "second_fold_ms")


@dataclass(frozen=True)
class TimestampParser:
    """Parses a column of dates or datetimes, together with an optional column of times of day."""

    date_column: str
    time_of_day_column: str | None = None
    regex_substitution: tuple[str, str] | None = None
    """A pattern and its replacement, for a format that can be recognized from a column but not from one cell."""

    @property
    def columns(self) -> list[str]:
        return [self.date_column, self.time_of_day_column] if self.time_of_day_column else [self.date_column]

    def extract_cells(self, table: pl.DataFrame) -> pl.Series:
        """Return one unparsed timestamp for each row of `table`."""
        if self.regex_substitution:
            return table[self.date_column].cast(pl.String).str.replace(*self.regex_substitution)
        if self.time_of_day_column is None:
            return table[self.date_column]
        date = pl.col(self.date_column).cast(pl.String).str.replace(r"[T ]0?0:00(:00)?(\.0+)?$", "")
        time_of_day = (
            pl.col(self.time_of_day_column)
            .cast(pl.String)
            # A spreadsheet stores a time of day as a datetime at the start of its epoch.
            .str.replace(r"^1900-01-01 00:00:00$", "24:00")
            .str.replace(r"^1899-12-3\d | ?(-|\u2013|to) ?\d\d?:\d\d( ?[AaPp][Mm])?$", "")
            .str.replace(r"^(\d\d?)$", "${1}:00")
        )
        return table.select(date + " " + time_of_day).to_series()

    def parse_candidates(
        self, table: pl.DataFrame, timezone: str, date_order: DateOrder | None, is_interval_end: bool
    ) -> TimestampCandidates:
        return parse_timestamp_candidates(self.extract_cells(table), timezone, date_order, is_interval_end)


@dataclass(frozen=True)
class NumberedPeriodParser(TimestampParser):
    """Parses a column of dates, and a `time_of_day_column` that numbers the periods of each day."""

    period_length_s: int = 1800
    first_period_number: int = 1

    def extract_cells(self, table: pl.DataFrame) -> pl.Series:
        """Return a key for each row of `table` that starts with the date and is distinct for each period."""
        dates, period_numbers = table.select(pl.col(self.columns).cast(pl.String))
        return dates.str.replace(r"[T ]0?0:00.*", "") + " 0:" + period_numbers

    def parse_candidates(
        self, table: pl.DataFrame, timezone: str, date_order: DateOrder | None, is_interval_end: bool
    ) -> TimestampCandidates:
        date_column, period_column = self.columns
        period_indices = parse_period_numbers(table[period_column]) - self.first_period_number
        period_indices = period_indices.set(period_indices.fill_null(0) < 0, None)
        return compute_period_starts(table[date_column], period_indices * self.period_length_s, timezone, date_order)


@dataclass(frozen=True)
class TimeColumns:
    """The time columns of a table, with their parsers and time zone."""

    timestamp_parser: TimestampParser
    all_columns: list[str]
    """Every column that holds times, including the unused ones."""
    end_parser: TimestampParser | None = None
    """Parses the interval ends, if the table has both starts and ends."""
    timestamp_position: TimestampPosition | None = None
    """Whether `timestamp_parser` returns interval starts or ends, or None if the table does not specify that."""
    declared_timezone: str | None = None
    """The zone that the header or the title states."""
    default_timezone: str = "UTC"
    """The conventional zone of this format, which applies if neither the table nor the user states one."""

    @property
    def used_columns(self) -> list[str]:
        return self.timestamp_parser.columns + (self.end_parser.columns if self.end_parser else [])

    @property
    def has_interval_lengths(self) -> bool:
        return bool(self.end_parser) or isinstance(self.timestamp_parser, NumberedPeriodParser)

    def compute_interval_lengths_s(
        self, table: pl.DataFrame, starts: TimestampCandidates, timezone: str, date_order: DateOrder | None
    ) -> pl.Series:
        """Return the seconds from each of `starts` to the end time in `table`, using the shortest pair of folds."""
        if isinstance(self.timestamp_parser, NumberedPeriodParser):
            return pl.repeat(float(self.timestamp_parser.period_length_s), table.height, eager=True)
        assert self.end_parser
        ends = self.end_parser.parse_candidates(table, timezone, date_order, is_interval_end=True)
        candidate_lengths_s = [
            pl.lit(ends[end_fold] - starts[start_fold]) / 1000
            for end_fold in _FOLD_COLUMNS
            for start_fold in _FOLD_COLUMNS
        ]
        length_s = pl.min_horizontal(pl.when(candidate_s > 0).then(candidate_s) for candidate_s in candidate_lengths_s)
        if self.end_parser.date_column == self.timestamp_parser.date_column:
            # With a shared date column, an end that precedes its start is on the next day.
            length_s = length_s.fill_null(candidate_lengths_s[0] + SECONDS_PER_DAY)
        # An end may be inclusive: 00:00 to 00:14, or to 00:14:59, is 15 minutes.
        lacks_last_minute = length_s % 300 == 240
        lacks_last_second = length_s % 60 >= 59
        return pl.select(
            pl.when(lacks_last_minute)
            .then(length_s + 60)
            .when(lacks_last_second)
            .then(length_s.floor() + 1)
            .otherwise(length_s)
        ).to_series()


def parse_period_numbers(column: pl.Series) -> pl.Series:
    """Parse the cells of `column`, such as 7, 7.0 or HH7, as integers. Other cells become null."""
    return column.cast(pl.String, strict=False).str.extract(r"^\p{L}* ?(\d{1,3})(?:\.0+)?$").cast(pl.Int64)
