"""Parsing of date columns, and inference of whether the day or the month comes first."""

import re
from collections.abc import Iterable
from typing import Literal

import polars as pl

from ...schemas.errors import WattsiftError
from .datetime_text import normalize_datetime_text, translate_month_names

DateOrder = Literal["dmy", "mdy"]

SECONDS_PER_DAY = 86_400

# A spreadsheet's serial date is a number of days since 1899-12-30.
_UNIX_EPOCH_SERIAL = 25_569
_MIN_SERIAL = 36_526
_MAX_SERIAL = 73_050
_MIN_INTRADAY_ROWS_PER_DATE = 12
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %B %Y", "%B %d %Y", "%Y%m%d")
_FORMAT_BY_ORDER: dict[DateOrder, str] = {"dmy": "%d %m %Y", "mdy": "%m %d %Y"}


def infer_date_order(blocks: Iterable[pl.Series]) -> DateOrder | None:
    """Read the `blocks` of a column until its dates determine their order. Return None if the order is irrelevant."""
    date_texts = pl.Series(dtype=pl.String)
    timestamp_count = 0
    for block in blocks:
        timestamps = normalize_datetime_text(block.unique(maintain_order=True))
        block_dates, _ = split_date_and_time(timestamps)
        date_texts = pl.concat([date_texts, block_dates]).unique(maintain_order=True)
        timestamp_count += len(timestamps)
        dates_by_order = _parse_in_both_orders(date_texts)
        if not any(dates.count() for dates in dates_by_order.values()):
            return None
        if dates_by_order["dmy"].count() != dates_by_order["mdy"].count():
            break
    if date_texts.is_empty():
        return None

    dates_by_order = _parse_in_both_orders(date_texts)
    consecutive_orders: list[DateOrder] = [
        order for order, dates in dates_by_order.items() if _are_mostly_consecutive(dates)
    ]
    if not consecutive_orders:
        _reject_leading_two_digit_years(date_texts)
    # Intraday readings occur on consecutive days, not on one day of each month.
    are_equally_valid = dates_by_order["dmy"].count() == dates_by_order["mdy"].count()
    is_intraday = timestamp_count >= _MIN_INTRADAY_ROWS_PER_DATE * len(date_texts)
    if are_equally_valid and is_intraday and len(consecutive_orders) == 1:
        return consecutive_orders[0]
    return _select_order_by_validity(date_texts)


def get_vendor_date_order(header: str) -> DateOrder | None:
    """Return the date order of the vendor that uses `header`. Emporia's "Time Bucket" has the month first."""
    return "mdy" if re.match(r"(?i)time.bucket", header) else None


def parse_spreadsheet_serials(cells: pl.Series) -> pl.Series:
    """Parse `cells` as spreadsheet serial dates from 2000 to 2099, rounded to the second. Other cells become null."""
    serials = pl.lit(cells.cast(pl.String).str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
    is_in_range = serials.is_between(_MIN_SERIAL, _MAX_SERIAL)
    epoch_s = pl.when(is_in_range).then((serials - _UNIX_EPOCH_SERIAL) * SECONDS_PER_DAY).round().cast(pl.Int64)
    return pl.select((epoch_s * 10**6).cast(pl.Datetime("us"))).to_series()


def split_date_and_time(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Split `text` into the date, with single spaces between its fields, and the time of day (00:00 if missing)."""
    text = text.str.replace(r"^(20\d{6})[T ]?(\d\d)(\d\d)(\d\d)?$", "${1} ${2}:${3}:${4}").str.strip_suffix(":")
    groups = text.str.extract_groups(r"^(.*?\d)\.?[Tt, ]+(\d\d?:.*)$")
    date_texts = groups.struct[0].fill_null(text).str.replace_all(r"[-/., ]+", " ").str.strip_chars_end()
    time_texts = groups.struct[1].fill_null("00:00").str.replace(",", ".", literal=True)
    return date_texts, time_texts


def parse_dates(date_texts: pl.Series, date_order: DateOrder | None) -> pl.Series:
    """Parse the `date_texts` that `split_date_and_time` returns. The order is inferred if `date_order` is None."""
    unambiguous_dates = [
        _parse_with_format(date_texts, date_format, r"^\d{4} |^\d{8}$|\p{L}") for date_format in _UNAMBIGUOUS_FORMATS
    ]
    serial_dates = parse_spreadsheet_serials(date_texts).dt.date()
    ordered_dates = _parse_in_both_orders(date_texts)[date_order or _select_order_by_validity(date_texts)]
    return pl.select(pl.coalesce(*unambiguous_dates, serial_dates, ordered_dates)).to_series()


def _are_mostly_consecutive(dates: pl.Series) -> bool:
    step_days = dates.drop_nulls().sort().diff().dt.total_days()
    return 2 * (step_days == 1).sum() > step_days.count()


def _reject_leading_two_digit_years(date_texts: pl.Series) -> None:
    year_first_dates = _parse_with_format("20" + date_texts, "%Y %m %d", r"^\d{4} \d\d? \d\d?$")
    if _are_mostly_consecutive(year_first_dates):
        example = date_texts.drop_nulls()[0].replace(" ", "-")
        raise WattsiftError(
            f"The date {example} seems to have the year first. Write years with four digits, or if the year is last, "
            "pass --date-order dmy or --date-order mdy."
        )


def _parse_with_format(date_texts: pl.Series, date_format: str, required_pattern: str) -> pl.Series:
    """Parse the `date_texts` that match `required_pattern` with `date_format`. The others become null."""
    if date_texts.str.contains(r"\p{L}").any():
        weekday_pattern = r"^(?i:mon|tue|wed|thu|fri|sat|sun)\w* |^\p{L}+ (\d\d? \w+ \d+)$"
        date_texts = translate_month_names(date_texts.str.replace(weekday_pattern, "${1}"))
    # A two-digit year comes last in every supported format.
    date_texts = date_texts.str.replace(r"^(\d\d? \w+|\p{L}+ \d\d?) (\d\d)$", "${1} 20${2}")
    is_match = pl.lit(date_texts).str.contains(required_pattern)
    return pl.select(pl.when(is_match).then(date_texts.str.to_date(date_format, strict=False))).to_series()


def _parse_in_both_orders(date_texts: pl.Series) -> dict[DateOrder, pl.Series]:
    return {
        order: _parse_with_format(date_texts, date_format, r" \d{4}$")
        for order, date_format in _FORMAT_BY_ORDER.items()
    }


def _select_order_by_validity(date_texts: pl.Series) -> DateOrder:
    """Return the order under which more `date_texts` are valid. A tie is an error if the parsed dates differ."""
    day_first_dates, month_first_dates = _parse_in_both_orders(date_texts).values()
    if day_first_dates.count() == month_first_dates.count():
        ambiguous_texts = date_texts.filter(day_first_dates.ne_missing(month_first_dates))
        if not ambiguous_texts.is_empty():
            raise WattsiftError(
                f"The date {ambiguous_texts[0].replace(' ', '/')} may have the day or the month first. "
                "Specify the order with --date-order dmy or --date-order mdy."
            )
    return "dmy" if day_first_dates.count() >= month_first_dates.count() else "mdy"
