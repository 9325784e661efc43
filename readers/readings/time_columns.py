"""Inference of a table's time columns, and of whether a timestamp marks the start or the end of its interval."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal
from zoneinfo import available_timezones

import polars as pl

from ...schemas.errors import WattsiftError
from ...schemas.reading_table import TimestampPosition
from ..tabular.dates import SECONDS_PER_DAY
from ..tabular.datetime_text import normalize_datetime_text
from ..tabular.table import is_scalar_column
from .header_tokens import (
    AUDIT_TIME_PATTERN,
    END_PATTERN,
    HALF_HOUR_PATTERN,
    HOUR_PATTERN,
    PERIOD_PATTERN,
    SETTLEMENT_PATTERN,
    START_PATTERN,
    TIME_OF_DAY_PATTERN,
    TIME_PATTERN,
    find_unit,
    is_measurement_header,
    tokenize_header,
)
from .timestamp_parsers import NumberedPeriodParser, TimeColumns, TimestampParser, parse_period_numbers

DATE_PATTERN = (
    r"\d{1,4}[-/. ]+(?:\d\d?|[^\W\d]{3,9})[-/., ]+\d{2,4}"
    r"|[^\W\d]{3,9}[-/. ]+\d\d?[-/., ]+\d{2,4}"
    r"|\d{4}[-/.]\d\d?[-/.]\d"
)

_TimeType = Literal["instant", "local_datetime", "date", "time_of_day"]

_TIME_CELL_PATTERN = (
    r"(?i)^(?:1899-12-3\d |1900-01-01 )?(\d\d?):(\d\d)(?::\d\d)?(?:\.\d+)? ?([ap]m)?( ?(?:-|\u2013|to) ?\d.*)?$"
)
"""Matches a time of day. The groups are the hour, the minute, AM or PM, and the end of a range."""
_RANGE_END_GROUP = 4
_TIME_RANGE_PATTERN = r"(\d:\d\d) ?(?:-|\u2013|to) ?((?:[\d./-]{8,10} )?\d\d?:\d\d)$"
_TIME_RANGE_SUBSTITUTION = (_TIME_RANGE_PATTERN, "${1}")
_COMPACT_HOUR_PATTERN = r"^(20[0-4]\d)(0[1-9]|1[0-2])([0-3]\d)([0-2]\d)$"
_COMPACT_HOUR_SUBSTITUTION = (_COMPACT_HOUR_PATTERN, "${1}-${2}-${3} ${4}:00")
_NUMBERED_HEADER_PATTERN = r"(?i)(?:hh?|he|hr|hour|interval|(?:settlement )?period|s?p|kwh)?[ _]?(?:\d\d?|100)"
_NUMERIC_PATTERN_BY_TYPE: dict[_TimeType, str] = {
    "date": r"^(20\d{6}|[3-7]\d{4})$",
    "local_datetime": r"^(20\d{6}[T ]?\d{4}(\d\d)?|[3-7]\d{4}([.,]\d+)?)$",
    "instant": r"^(\d{9,10}|\d{12,13}|\d{16}|\d{19})(\.\d+)?$",
}
"""Compact dates, spreadsheet serial dates and Unix times, in the order in which they are tested."""
_PERIOD_LENGTH_S_BY_COUNT = {
    period_count: SECONDS_PER_DAY // normal_count
    for normal_count in (24, 48, 96, 288)
    for period_count in (normal_count, normal_count + normal_count // 24)
}
"""The period length for each number of periods in a day of 24 or 25 hours."""
_HALF_HOUR_S = 1800
_HOUR_S = 3600
_MINUTES_PER_DAY = 1440
_MAX_HALF_HOURS_PER_DAY = 50
_MIN_HOURS_PER_DAY = 23
_MAX_SAMPLED_CELLS = 2000
_MAX_DISTINCT_UTC_OFFSETS = 7


def find_time_columns(sample: pl.DataFrame, headers: Mapping[str, str], title: str) -> TimeColumns | None:
    """Return the time columns of `sample`, or None if there are none.

    `headers` has the header of each column of `sample` by column name, and `title` is the text above the header.
    """
    tokens_by_column = {column: tokenize_header(header) for column, header in headers.items()}
    time_types: dict[str, _TimeType] = {}
    for column, tokens in tokens_by_column.items():
        if time_type := _classify_time_column(sample[column], tokens):
            time_types[column] = time_type
    start_parser, end_parser = _create_start_and_end_parsers(sample, time_types, tokens_by_column)
    parser = start_parser or end_parser
    if parser is None:
        return None

    time_header = " ".join(headers[column] for column in parser.columns)
    timezone_mentions = [time_header, *re.findall(r"(?i)time ?zone.{0,40}", title)]
    declared_timezone = next(filter(None, map(_find_timezone, timezone_mentions)), None)
    if _has_only_dates(parser, time_types):
        for column, tokens in tokens_by_column.items():
            if period_parser := _create_period_parser(sample, parser.date_column, column, tokens):
                is_british = period_parser.period_length_s == _HALF_HOUR_S and SETTLEMENT_PATTERN.search(tokens)
                return TimeColumns(
                    period_parser,
                    all_columns=[*time_types, column],
                    timestamp_position="start",
                    declared_timezone=declared_timezone,
                    default_timezone="Europe/London" if is_british else "UTC",
                )

    position: TimestampPosition | None = None
    if start_parser is None or _writes_midnight_as_24(sample, parser):
        position = "end"
    elif end_parser or _has_time_ranges(sample, parser) or START_PATTERN.search(tokenize_header(time_header)):
        position = "start"
    return TimeColumns(
        parser,
        all_columns=list(time_types),
        end_parser=end_parser if position == "start" else None,
        timestamp_position=position,
        declared_timezone=declared_timezone,
    )


def parse_interval_headers(header: Sequence[str]) -> dict[int, str]:
    """Return a label for each column index of a wide `header`, which has a column for each interval of the day.

    The label is the interval's start time, or its period number if the columns allow for a 25-hour day. The result is
    empty for any other header.
    """
    time_matches = {
        index: match for index, cell in enumerate(header) if (match := re.match(_TIME_CELL_PATTERN, cell.strip()))
    }
    if len(time_matches) >= _MIN_HOURS_PER_DAY:
        column_indices = list(time_matches)
        header_minutes = [_parse_minute_of_day(match) for match in time_matches.values()]
        step_minutes = (header_minutes[2] - header_minutes[1]) % _MINUTES_PER_DAY
        # If the first column is one step after midnight, the headers are interval ends.
        shift_minutes = step_minutes if header_minutes[0] == step_minutes else 0
        start_minutes = [(minute - shift_minutes) % _MINUTES_PER_DAY for minute in header_minutes]
    else:
        column_indices = [
            index for index, cell in enumerate(header) if re.fullmatch(_NUMBERED_HEADER_PATTERN, cell.strip())
        ]
        if len(column_indices) in (25, 50, 100):
            return {index: str(period_number) for period_number, index in enumerate(column_indices, 1)}
        if len(column_indices) not in (24, 48, 96):
            return {}
        start_minutes = range(0, _MINUTES_PER_DAY, _MINUTES_PER_DAY // len(column_indices))
    return {
        index: f"{start_minute // 60:02}:{start_minute % 60:02}"
        for index, start_minute in zip(column_indices, start_minutes, strict=True)
    }


def _parse_minute_of_day(match: re.Match[str]) -> int:
    hour_text, minute_text, meridiem, _ = match.groups()
    hour = int(hour_text)
    if meridiem:
        hour = hour % 12 + (12 if meridiem.lower() == "pm" else 0)
    return hour * 60 + int(minute_text)


def _create_start_and_end_parsers(
    sample: pl.DataFrame, time_types: Mapping[str, _TimeType], tokens_by_column: Mapping[str, str]
) -> tuple[TimestampParser | None, TimestampParser | None]:
    """Return a parser for the start columns and a parser for the end columns among the keys of `time_types`."""

    def is_end_column(column: str) -> bool:
        tokens = tokens_by_column[column]
        return bool(END_PATTERN.search(tokens)) and not START_PATTERN.search(tokens)

    def find_column(time_type: _TimeType, columns: list[str]) -> str | None:
        return next((column for column in columns if time_types[column] == time_type), None)

    def create_parser(columns: list[str], fallback_date_columns: list[str]) -> TimestampParser | None:
        if datetime_column := find_column("instant", columns) or find_column("local_datetime", columns):
            return TimestampParser(datetime_column, regex_substitution=_detect_substitution(sample[datetime_column]))
        date_column = find_column("date", columns)
        time_of_day_column = find_column("time_of_day", columns)
        if time_of_day_column and not date_column:
            date_column = find_column("date", fallback_date_columns)
        return TimestampParser(date_column, time_of_day_column) if date_column else None

    columns = [column for column in time_types if not AUDIT_TIME_PATTERN.search(tokens_by_column[column])]
    columns = sorted(columns or time_types, key=lambda column: tokens_by_column[column] != "timestamp")
    start_columns = [column for column in columns if not is_end_column(column)]
    end_columns = [column for column in columns if is_end_column(column)]
    start_parser = create_parser(start_columns, fallback_date_columns=[])
    end_parser = create_parser(end_columns, fallback_date_columns=start_columns)
    if (
        start_parser
        and end_parser
        and _has_only_dates(start_parser, time_types)
        and not _has_only_dates(end_parser, time_types)
    ):
        return None, end_parser  # The date column is the date of the end, and the table has no start.
    return start_parser, end_parser


def _has_only_dates(parser: TimestampParser, time_types: Mapping[str, _TimeType]) -> bool:
    return time_types[parser.date_column] == "date" and not parser.time_of_day_column


def _writes_midnight_as_24(sample: pl.DataFrame, parser: TimestampParser) -> bool:
    timestamps = normalize_datetime_text(parser.extract_cells(sample).cast(pl.String))
    return timestamps.str.contains(" 24:00").any() and not timestamps.str.contains(" 0?0:00").any()


def _has_time_ranges(sample: pl.DataFrame, parser: TimestampParser) -> bool:
    """Return whether the times in `sample` are ranges such as 13:00-14:00."""
    if parser.time_of_day_column:
        times = sample[parser.time_of_day_column].cast(pl.String)
        return times.str.extract(_TIME_CELL_PATTERN, _RANGE_END_GROUP).count() > 0
    return parser.regex_substitution == _TIME_RANGE_SUBSTITUTION


def _detect_substitution(column: pl.Series) -> tuple[str, str] | None:
    """Return the `regex_substitution` for a `column` whose cells are ambiguous when read one at a time.

    2026031413 could also be a Unix time. 13:00-14:00 could also be a time with a UTC offset, but a zone has only a few
    distinct offsets.
    """
    cells = column.drop_nulls().head(_MAX_SAMPLED_CELLS).cast(pl.String)
    if cells.str.contains(_COMPACT_HOUR_PATTERN).sum() > 0.9 * len(cells):
        return _COMPACT_HOUR_SUBSTITUTION
    cells_without_seconds = cells.filter(~cells.str.contains(r":\d\d:\d\d"))
    range_ends = cells_without_seconds.str.extract(_TIME_RANGE_PATTERN, 2).drop_nulls()
    if 2 * len(range_ends) <= len(cells):
        return None
    distinct_count = range_ends.n_unique()
    are_all_distinct = distinct_count == len(range_ends) and distinct_count > 2
    return _TIME_RANGE_SUBSTITUTION if distinct_count > _MAX_DISTINCT_UTC_OFFSETS or are_all_distinct else None


def _create_period_parser(
    sample: pl.DataFrame, date_column: str, period_column: str, tokens: str
) -> NumberedPeriodParser | None:
    """Return a parser if `period_column`, whose header has `tokens`, numbers the periods of each day.

    The highest number determines the period length. If `sample` lacks a full day, the header must specify half-hours.
    """
    if not PERIOD_PATTERN.fullmatch(tokens):
        return None
    period_numbers = parse_period_numbers(sample[period_column])
    if 2 * period_numbers.count() <= sample.height:
        return None
    first_number = 0 if 0 in period_numbers else 1
    period_count = max(period_numbers.drop_nulls()) + 1 - first_number
    period_length_s = _PERIOD_LENGTH_S_BY_COUNT.get(period_count)
    date_count = sample[date_column].n_unique()
    is_hourly = period_length_s == _HOUR_S and date_count > 1
    if period_count <= _MAX_HALF_HOURS_PER_DAY and HALF_HOUR_PATTERN.search(tokens) and not is_hourly:
        period_length_s = _HALF_HOUR_S
    elif sample.n_unique([date_column, period_column]) == date_count:
        return None  # Each date has one number, so the periods are at least a day long.
    elif period_length_s is None or period_numbers.n_unique() <= period_count // 2:
        raise WattsiftError(
            f"The column {tokens!r} counts to {period_count} within a day, which does not determine the period length. "
            "Give the time of day instead, or name it Settlement Period if they are half-hours."
        )
    return NumberedPeriodParser(
        date_column, period_column, period_length_s=period_length_s, first_period_number=first_number
    )


def _classify_time_column(column: pl.Series, tokens: str) -> _TimeType | None:
    """Return the type of time in `column`, whose header has `tokens`, or None if the cells are not times."""
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        return "instant"
    if not is_scalar_column(column):
        return None
    cells = column.drop_nulls().head(_MAX_SAMPLED_CELLS).cast(pl.String, strict=False)
    if cells.is_empty():
        return None
    has_time_header = TIME_PATTERN.search(tokens)
    has_hour_header = HOUR_PATTERN.search(tokens)
    if not (has_time_header or has_hour_header) and cells.cast(pl.Float64, strict=False).count() * 2 > len(cells):
        return None
    cells = normalize_datetime_text(cells)

    def matches_majority(pattern: str) -> bool:
        return cells.str.contains(pattern).sum() * 2 >= len(cells)

    if matches_majority(_TIME_CELL_PATTERN) or matches_majority(r"(?i)^1?\d ?[ap]m$"):
        return "time_of_day"
    if has_hour_header and not is_measurement_header(tokens) and matches_majority(r"^[012]?\d$"):
        return "time_of_day"
    if matches_majority(rf"^(\p{{L}}+,? )?({DATE_PATTERN})"):
        if matches_majority(r"(?i):\d\d(\.\d+)? ?(z|utc|gmt|[+-]\d\d:?(\d\d)?)$"):
            return "instant"
        has_time_after_midnight = cells.str.contains(r"[T ](0?[1-9]|[12]\d):\d\d|:(0[1-9]|[1-5]\d)").any()
        return "local_datetime" if has_time_after_midnight else "date"
    if has_time_header and not find_unit(tokens):
        colonless_time_pattern = r"^([01]\d|2[0-4])(\.[0-5]\d){1,2}$|^([01]\d|2[0-4])[0-5]\d$"
        if TIME_OF_DAY_PATTERN.fullmatch(tokens) and matches_majority(colonless_time_pattern):
            return "time_of_day"
        for time_type, pattern in _NUMERIC_PATTERN_BY_TYPE.items():
            if matches_majority(pattern):
                return time_type
    return None


def _find_timezone(text: str) -> str | None:
    """Return the IANA zone for a zone name, UTC or an offset in hours in `text`, or None."""
    name_match = re.search(r"[A-Z][a-z]+(/[A-Z][\w-]+)+", text)
    if name_match and name_match[0] in available_timezones():
        return name_match[0]
    offset_match = re.search(r"(?i)(?<![a-z])(?:utc|gmt)(?: ?([+-])0?(\d\d?)(?::?00)?)?(?![a-z\d:+-])", text)
    if not offset_match:
        return None
    sign, hours = offset_match.groups()
    if not sign:
        return "UTC"
    # The Etc zones use the POSIX sign convention, in which UTC+1 is Etc/GMT-1.
    return f"Etc/GMT-{hours}" if sign == "+" else f"Etc/GMT+{hours}"
