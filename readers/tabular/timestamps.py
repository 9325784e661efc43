"""Parsing of timestamp columns in any supported format.

A local time in the hour that repeats at the end of daylight saving time is ambiguous. As in PEP 495, its two
occurrences are called folds.
"""

import re
from datetime import datetime
from typing import Literal, TypeAlias
from zoneinfo import ZoneInfo

import polars as pl

from ...schemas.errors import WattsiftError
from .dates import SECONDS_PER_DAY, DateOrder, parse_dates, parse_spreadsheet_serials, split_date_and_time
from .datetime_text import normalize_datetime_text

TimestampCandidates: TypeAlias = pl.DataFrame
"""The possible instants of each cell of a timestamp column, in these columns:

- `first_fold_ms` and `second_fold_ms`: epoch milliseconds, which differ only for an ambiguous local time.
- `local_time`: the naive datetime, or null for a cell that has a zone.
- `ends_at_transition`: whether the cell may be an interval end in the UTC offset that applied before a transition.
"""

_NAIVE_DATETIME = pl.Datetime("us")
_UTC_DATETIME = pl.Datetime("us", "UTC")
_UTC_OFFSET_PATTERN = (
    r"(?i)^(.*\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?) ?(?:(z|utc|gmt)|(?:utc|gmt)?([+-])(\d\d):?(\d\d)?)$"
)
_TIME_OF_DAY_FORMATS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%I:%M:%S%p", "%I:%M%p")
_MIN_TRANSITION_JUMP_MS = 600_000
_LOCAL_ISO_FORMAT_BY_LENGTH = {16: "%Y-%m-%d %H:%M", 19: "%Y-%m-%d %H:%M:%S"}
_UTC_OFFSET_BY_ABBREVIATION = {
    "CEST": "+02",
    "CET": "+01",
    "BST": "+01",
    "AEDT": "+11",
    "AEST": "+10",
    "EDT": "-04",
    "EST": "-05",
    "CDT": "-05",
    "MDT": "-06",
    "MST": "-07",
    "PDT": "-07",
    "PST": "-08",
    "EEST": "+03",
    "EET": "+02",
}
_EPOCH_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_MIN_EPOCH_S = 9e8
_MAX_EPOCH_S = 9e9


def load_timezone(name: str) -> ZoneInfo:
    """Return the IANA zone `name`, or raise a WattsiftError if `name` is unknown to polars or zoneinfo."""
    try:
        # Unlike ZoneInfo, polars also rejects `localtime`.
        pl.Series([0], dtype=_NAIVE_DATETIME).dt.replace_time_zone(name or "?")
        return ZoneInfo(name)
    except (pl.exceptions.PolarsError, ValueError, KeyError) as error:
        raise WattsiftError(f"--timezone {name!r} is not a zone name such as Europe/London.") from error


def parse_timestamps(
    column: pl.Series, series_keys: pl.Series, timezone: str, date_order: DateOrder | None
) -> tuple[pl.Series, bool]:
    """Return `column` as epoch milliseconds, with null for invalid cells, and whether any cell lacked a zone.

    Such cells are read in `timezone`. Their folds are resolved separately for each value of `series_keys`.
    """
    candidates = parse_timestamp_candidates(column, timezone, date_order)
    time_ms = candidates["first_fold_ms"]
    ambiguous_rows = filter_ambiguous_rows(candidates.with_columns(series=series_keys).with_row_index())
    is_descending = compute_time_direction(time_ms) < 0
    second_fold_rows = ambiguous_rows.filter(is_second_fold(ambiguous_rows, is_descending))
    has_local_times = candidates["local_time"].count() > 0
    return time_ms.scatter(second_fold_rows["index"], second_fold_rows["second_fold_ms"]), has_local_times


def parse_timestamp_candidates(
    column: pl.Series, timezone: str, date_order: DateOrder | None, is_interval_end: bool = False
) -> TimestampCandidates:
    """Parse `column`, reading the cells that have no zone in `timezone`.

    If `is_interval_end` is set, a time at a transition may also be written in the preceding UTC offset.
    """
    zoned_ms, local_times = _parse_zoned_and_local(column, load_timezone(timezone), date_order)
    if not local_times.count():
        return pl.DataFrame(
            {
                "first_fold_ms": zoned_ms,
                "second_fold_ms": zoned_ms,
                "local_time": local_times,
                "ends_at_transition": False,
            }
        )

    def localize_to_epoch_ms(fold: Literal["earliest", "latest"], lookback_ms: int = 0) -> pl.Expr:
        """Convert `local_time` with the UTC offset that applied `lookback_ms` earlier."""
        local_time = pl.col("local_time") - pl.duration(milliseconds=lookback_ms)
        zoned_time = local_time.dt.replace_time_zone(timezone, ambiguous=fold, non_existent="null")
        return zoned_time.dt.epoch("ms") + lookback_ms

    candidates = pl.DataFrame({"zoned_ms": zoned_ms, "local_time": local_times}).select(
        "local_time",
        first_fold_ms=pl.coalesce("zoned_ms", localize_to_epoch_ms("earliest")),
        second_fold_ms=pl.coalesce("zoned_ms", localize_to_epoch_ms("latest")),
    )
    first_fold_ms = pl.col("first_fold_ms")
    previous_offset_ms = localize_to_epoch_ms("earliest", lookback_ms=1) if is_interval_end else first_fold_ms
    return candidates.with_columns(
        first_fold_ms=pl.min_horizontal(first_fold_ms, previous_offset_ms),
        second_fold_ms=pl.coalesce("second_fold_ms", previous_offset_ms),
        ends_at_transition=(previous_offset_ms < first_fold_ms).fill_null(False),
    )


def compute_period_starts(
    dates: pl.Series, elapsed_s: pl.Series, timezone: str, date_order: DateOrder | None
) -> TimestampCandidates:
    """Return the instants `elapsed_s` after the midnight of `dates` in `timezone`, regardless of DST transitions."""
    midnights = parse_timestamp_candidates(dates, timezone, date_order)
    start_ms = midnights["first_fold_ms"] + elapsed_s * 1000
    start_dates = start_ms.cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(timezone).dt.date()
    overflow_indices = (start_dates > midnights["local_time"].dt.date()).arg_true()
    if not overflow_indices.is_empty():
        raise WattsiftError(
            f"{dates[overflow_indices[0]]} has more periods than that day has in {timezone}. "
            "Name their zone with --timezone."
        )
    return midnights.with_columns(first_fold_ms=start_ms, second_fold_ms=start_ms)


def compute_time_direction(time_ms: pl.Series) -> int:
    """Return the number of forward steps in `time_ms` minus the number of backward steps."""
    return int(time_ms.diff().sign().sum())


def filter_ambiguous_rows(candidates: TimestampCandidates) -> TimestampCandidates:
    """Return the rows of `candidates` whose two folds differ."""
    return candidates.filter(pl.col("first_fold_ms") != pl.col("second_fold_ms"))


def is_second_fold(ambiguous_rows: TimestampCandidates, is_descending: bool) -> pl.Series:
    """Return which of `ambiguous_rows`, which must also have a `series` column, belong to the second fold.

    These are the rows after the backward jump of the local time. If there is no jump, as with hourly rows, they are
    the second occurrence of each time. `is_descending` states that the rows are ordered from newest to oldest.
    """
    if is_descending:
        ambiguous_rows = ambiguous_rows.reverse()
    time_ms = pl.col("first_fold_ms")
    is_after_jump = (time_ms.diff().fill_null(0) < -_MIN_TRANSITION_JUMP_MS).cum_sum() > 0
    is_mostly_duplicated = time_ms.is_duplicated().mean() > 0.5
    is_second_occurrence = ~time_ms.is_first_distinct() & is_mostly_duplicated
    is_later = pl.when(is_after_jump.any()).then(is_after_jump).otherwise(is_second_occurrence)
    is_single_transition_end = pl.col("ends_at_transition") & time_ms.is_unique()
    transition_key = ("series", pl.col("local_time").dt.year())
    mask = ambiguous_rows.select((is_later | is_single_transition_end).over(transition_key)).to_series()
    return mask.reverse() if is_descending else mask


def _create_null_series(dtype: pl.DataType, length: int) -> pl.Series:
    return pl.Series(dtype=dtype).clear(length)


def _parse_zoned_and_local(
    column: pl.Series, zone: ZoneInfo, date_order: DateOrder | None
) -> tuple[pl.Series, pl.Series]:
    """Return epoch milliseconds for the cells of `column` that have a zone, and naive datetimes for the others."""
    if isinstance(column.dtype, pl.Datetime):
        if column.dtype.time_zone:
            return column.dt.epoch("ms"), _create_null_series(_NAIVE_DATETIME, len(column))
        return _create_null_series(pl.Int64(), len(column)), column.cast(_NAIVE_DATETIME)
    if column.dtype.is_numeric():
        return _parse_epoch(column), parse_spreadsheet_serials(column)

    column = column.cast(pl.String, strict=False)
    zoned_ms, local_times = _parse_uniform_format(column, date_order)
    unparsed_indices = (zoned_ms.is_null() & local_times.is_null() & column.is_not_null()).arg_true()
    if unparsed_indices.is_empty():
        return zoned_ms, local_times
    other_zoned_ms, other_local_times = _parse_mixed_formats(column[unparsed_indices], zone, date_order)
    return (
        zoned_ms.clone().scatter(unparsed_indices, other_zoned_ms),
        local_times.clone().scatter(unparsed_indices, other_local_times),
    )


def _parse_uniform_format(column: pl.Series, date_order: DateOrder | None) -> tuple[pl.Series, pl.Series]:
    """Parse the cells of `column` that have the format of the first cell, returning epoch ms and naive datetimes.

    This is the fast path: polars parses a fixed-width format much faster than a general one.
    """

    def parse_with_format(datetime_format: str, dtype: pl.Datetime = _NAIVE_DATETIME) -> pl.Series:
        return column.str.strptime(dtype, datetime_format, strict=False, cache=False)

    zoned_ms = _create_null_series(pl.Int64(), len(column))
    local_times = _create_null_series(_NAIVE_DATETIME, len(column))
    first_cell = column.drop_nulls().first()
    if not isinstance(first_cell, str) or first_cell.replace(".", "", 1).isdigit():
        zoned_ms = _parse_epoch(column)
    elif first_cell[4:5] == "-" and len(first_cell) in _LOCAL_ISO_FORMAT_BY_LENGTH and first_cell[-3] == ":":
        separator = "T" if "T" in first_cell else " "
        local_times = parse_with_format(_LOCAL_ISO_FORMAT_BY_LENGTH[len(first_cell)].replace(" ", separator))
    elif first_cell[4:5] == "-":
        zoned_ms = parse_with_format("%Y-%m-%dT%H:%M:%SZ").dt.epoch("ms")
        if zoned_ms.null_count() > len(column) // 2:
            zoned_ms = parse_with_format("%Y-%m-%dT%H:%M:%S%.f%#z", _UTC_DATETIME).dt.epoch("ms")
    elif date_order and (match := re.fullmatch(r"\d\d([/.-])\d\d\1\d{4} \d\d:\d\d(:\d\d)?", first_cell)):
        separator, seconds = match.groups()
        date_format = separator.join(["%d", "%m", "%Y"] if date_order == "dmy" else ["%m", "%d", "%Y"])
        time_format = "%H:%M:%S" if seconds else "%H:%M"
        local_times = parse_with_format(f"{date_format} {time_format}")
        # %Y also accepts a two-digit year such as 26, so cells of another length are left for the general parser.
        local_times = local_times.set(column.str.len_bytes().ne_missing(len(first_cell)), None)
    return zoned_ms, local_times


def _parse_mixed_formats(cells: pl.Series, zone: ZoneInfo, date_order: DateOrder | None) -> tuple[pl.Series, pl.Series]:
    """Parse `cells` in any supported format, returning epoch ms for zoned cells and naive datetimes for the others."""
    text = _replace_zone_abbreviations(normalize_datetime_text(cells), zone)
    field_names = ["local_time", "utc", "sign", "hours", "minutes"]
    fields = text.str.extract_groups(_UTC_OFFSET_PATTERN).struct.rename_fields(field_names).struct.unnest()
    offset_sign = (pl.col("sign") + "1").cast(pl.Int64)
    hours = pl.col("hours").cast(pl.Int64, strict=False)
    minutes = pl.col("minutes").cast(pl.Int64, strict=False).fill_null(0)
    offset_minutes = pl.when(pl.col("utc").is_not_null()).then(0).otherwise(offset_sign * (hours * 60 + minutes))
    offset_ms = fields.select(offset_minutes * 60_000).to_series()

    naive_times = _parse_naive_datetimes(fields["local_time"].fill_null(text), date_order)
    naive_times = naive_times.fill_null(parse_spreadsheet_serials(text))
    zoned_ms = (naive_times.dt.epoch("ms") - offset_ms).fill_null(_parse_epoch(text))
    local_times = naive_times.zip_with(offset_ms.is_null(), naive_times.clear(len(naive_times)))
    return zoned_ms, local_times


def _replace_zone_abbreviations(text: pl.Series, zone: ZoneInfo) -> pl.Series:
    """Replace the zone abbreviations in `text` with UTC offsets.

    Several zones share abbreviations such as CST and IST, so those are accepted only if `zone` uses them.
    """
    abbreviations = text.str.extract(r":\d\d(?: ?[AaPp][Mm])? ?([A-Z]{2,4}T)$").drop_nulls()
    abbreviations = abbreviations.filter(abbreviations != "GMT")
    if abbreviations.is_empty():
        return text
    seasonal_times = (datetime(datetime.now(zone).year, month, 1, tzinfo=zone) for month in (1, 7))
    offsets_by_abbreviation = _UTC_OFFSET_BY_ABBREVIATION | {f"{time:%Z}": f"{time:%z}" for time in seasonal_times}
    unknown_abbreviations = abbreviations.filter(~abbreviations.is_in(list(offsets_by_abbreviation)))
    if len(unknown_abbreviations) > 1:  # A single occurrence may be in a footer.
        raise WattsiftError(
            f"Times are marked {unknown_abbreviations[0]}. Name the zone that it stands for with --timezone."
        )
    return text.str.replace_many(
        {name: offset for name, offset in offsets_by_abbreviation.items() if name in abbreviations}
    )


def _parse_epoch(cells: pl.Series) -> pl.Series:
    """Convert the Unix times `cells` in s, ms, µs or ns to ms. From the year 2000 on, the ranges do not overlap."""
    unix_times = pl.lit(cells.cast(pl.Float64, strict=False))
    candidates_ms = []
    for units_per_second in _EPOCH_UNITS_PER_SECOND:
        is_in_range = unix_times.is_between(_MIN_EPOCH_S * units_per_second, _MAX_EPOCH_S * units_per_second)
        candidates_ms.append(pl.when(is_in_range).then(unix_times * (1000 / units_per_second)))
    return pl.select(pl.coalesce(candidates_ms).round().cast(pl.Int64)).to_series()


def _parse_naive_datetimes(text: pl.Series, date_order: DateOrder | None) -> pl.Series:
    """Parse `text`, converting each distinct date and time of day only once. 24:00 is the following midnight."""
    date_texts, time_texts = split_date_and_time(text)
    unique_dates = date_texts.unique(maintain_order=True).drop_nulls()
    parsed_dates = parse_dates(unique_dates, date_order)
    dates = date_texts.replace_strict(unique_dates, parsed_dates, default=None, return_dtype=pl.Date)

    unique_times = time_texts.unique(maintain_order=True).drop_nulls()
    parsed_times = pl.coalesce(
        pl.lit(unique_times).str.to_time(time_format, strict=False) for time_format in _TIME_OF_DAY_FORMATS
    )
    is_end_of_day = pl.lit(unique_times).str.contains(r"^24:00(:00)?$")
    parsed_us = pl.when(is_end_of_day).then(SECONDS_PER_DAY * 10**6).otherwise(parsed_times.cast(pl.Int64) // 1000)
    time_of_day_us = time_texts.replace_strict(
        unique_times, pl.select(parsed_us).to_series(), default=None, return_dtype=pl.Int64
    )
    return (dates.cast(_NAIVE_DATETIME).cast(pl.Int64) + time_of_day_us).cast(_NAIVE_DATETIME)
