"""Parsing of months, written either in one cell or as a separate year and month of the year.

A month number is `year * 12 + month - 1`.
"""

import re
import unicodedata
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

import polars as pl

from ...schemas.errors import WattsiftError
from ...schemas.months import MAX_YEAR, MIN_YEAR
from .dates import DateOrder
from .datetime_text import MONTH_NUMBER_BY_NAME

YEAR_PATTERN = re.compile(r"(?<!\d)(19[5-9]\d|20\d\d)(?!\d)")

_WORD_PATTERN = re.compile(r"[^\W\d_]{3,}")
_TIME_OF_DAY_PATTERN = re.compile(r"[t ]\s*\d{1,2}:\d\d.*")
_MULTI_MONTH_PATTERN = re.compile(r"q\d|\dq|quarter|분기|반기|total|ytd|to date|\d월?\s*~")
_SPREADSHEET_EPOCH = date(1899, 12, 30)
_SPREADSHEET_SERIALS = range(18_264, 73_051)
"""The serial dates from 1950 to 2099."""
_TWO_DIGIT_YEAR_PIVOT = 50
_MAX_CELL_LENGTH = 100
_DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy")
_TIE_RATIO = 0.9
"""The two date orders are tied if the ratio between their valid date counts exceeds this value."""


class _DateFields(NamedTuple):
    """The fields of a date, before validation. `year` is text so that two-digit years can be detected."""

    year: str
    month: int | str
    day: int | str | None


class _MonthAndDay(NamedTuple):
    month_number: int
    day: int | None


_Interpretations = dict[DateOrder, _MonthAndDay]
"""A cell's month and day under each date order in which the cell is valid."""


def parse_months(column: pl.Series, date_order: DateOrder | None) -> pl.Series:
    """Return the month number of each month or date in `column`, and null for any other cell."""
    return parse_months_and_days(column, date_order)[0]


def parse_months_and_days(column: pl.Series, date_order: DateOrder | None) -> tuple[pl.Series, pl.Series]:
    """Return the month numbers of `column`, and the day of the month for the cells that have one."""
    text = column.cast(pl.String)
    interpretations_by_cell = {cell: _interpret_cell(cell) for cell in text.drop_nulls().unique(maintain_order=True)}
    order = date_order or _infer_date_order(column.name, interpretations_by_cell)
    month_by_cell = {}
    day_by_cell = {}
    for cell, interpretations in interpretations_by_cell.items():
        if order in interpretations:
            month_by_cell[cell] = interpretations[order].month_number
            day_by_cell[cell] = interpretations[order].day
    months = text.replace_strict(month_by_cell, default=None, return_dtype=pl.Int64)
    days = text.replace_strict(day_by_cell, default=None, return_dtype=pl.Int64)
    return months, days


def try_parse_month(cell: str) -> int | None:
    """Return the month number of `cell` under the first date order in which `cell` is valid, or None."""
    return next((interpretation.month_number for interpretation in _interpret_cell(cell).values()), None)


def parse_year(cell: str) -> int | None:
    """Return the year if `cell` holds only a year, with an optional suffix such as 년 or (p), or else None."""
    match = re.fullmatch(rf"{YEAR_PATTERN.pattern}(\.0)?\s*(년도?|年|\W*[pre]?\W*)", _normalize_cell(cell))
    return int(match[1]) if match else None


def parse_month_of_year(cell: str) -> int | None:
    """Return 1 to 12 if `cell` is a month without a year, such as Mar, 3월, M03 or 3, or else None."""
    text = _normalize_cell(cell)
    if match := re.fullmatch(r"m?(\d\d?)(\.0)?\s*(월|月)?\W*", text):
        month = int(match[1])
        return month if 1 <= month <= 12 else None
    named_months = _find_named_months(text)
    if len(named_months) == 1 and not re.search(r"\d\d", text) and not _MULTI_MONTH_PATTERN.search(text):
        return named_months[0]
    return None


def strip_month_and_year(label: str) -> str:
    """Return the words and unit symbols of `label`, without month names and digits."""
    text = _WORD_PATTERN.sub(lambda match: "" if match[0].lower() in MONTH_NUMBER_BY_NAME else match[0], label)
    return " ".join(re.findall(r"[^\W\d_]{2,}|[$€£%/]", text))


def _normalize_cell(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).lower().strip()


def _find_named_months(text: str) -> list[int]:
    return [MONTH_NUMBER_BY_NAME[word] for word in _WORD_PATTERN.findall(text) if word in MONTH_NUMBER_BY_NAME]


def _infer_date_order(column_name: str, interpretations_by_cell: dict[str, _Interpretations]) -> DateOrder:
    """Return the date order with more valid dates in `interpretations_by_cell`, or in a tie, more distinct months.

    In the wrong order, most dates of a daily table are invalid, and a monthly table has few distinct months.
    """

    def list_months(order: DateOrder) -> list[int]:
        return [
            interpretations[order].month_number
            for interpretations in interpretations_by_cell.values()
            if order in interpretations
        ]

    dmy_months = list_months("dmy")
    mdy_months = list_months("mdy")
    dmy_score = len(dmy_months)
    mdy_score = len(mdy_months)
    if min(dmy_score, mdy_score) > _TIE_RATIO * max(dmy_score, mdy_score):
        dmy_score = len(set(dmy_months))
        mdy_score = len(set(mdy_months))
    if dmy_score == mdy_score:
        for cell, interpretations in interpretations_by_cell.items():
            if len(set(interpretations.values())) > 1:
                raise WattsiftError(
                    f"{column_name} has dates such as {cell}. Specify which field is the day with --date-order."
                )
    return "dmy" if dmy_score >= mdy_score else "mdy"


@lru_cache(4096)
def _interpret_cell(cell: str) -> _Interpretations:
    text = _TIME_OF_DAY_PATTERN.sub("", _normalize_cell(cell[:_MAX_CELL_LENGTH]))
    if _MULTI_MONTH_PATTERN.search(text):
        return {}
    interpretations: _Interpretations = {}
    for order, fields in _split_date_fields(text).items():
        year = int(fields.year)
        if len(fields.year) == 2:
            year += 2000 if year < _TWO_DIGIT_YEAR_PIVOT else 1900
        month = int(fields.month)
        day = int(fields.day) if fields.day else None
        if MIN_YEAR <= year <= MAX_YEAR and 1 <= month <= 12 and (day or 0) <= 31:
            interpretations[order] = _MonthAndDay(year * 12 + month - 1, day)
    return interpretations


def _split_date_fields(text: str) -> dict[DateOrder, _DateFields]:
    """Return the fields of `text` under each date order, or an empty dict if `text` has no known format."""
    numbers = re.findall(r"\d+", re.sub(r"^(\d{5,8})\.0+$", r"\1", text))
    match _find_named_months(text), numbers:
        case [month], [*_] if numbers:
            year = max(reversed(numbers), key=len)
            numbers.remove(year)
            fields = _DateFields(year, month, next(iter(numbers), None))
        case [], [digits] if len(digits) in (6, 8):
            fields = _DateFields(digits[:4], digits[4:6], digits[6:])
        case [], [serial] if int(serial) in _SPREADSHEET_SERIALS:
            serial_date = _SPREADSHEET_EPOCH + timedelta(days=int(serial))
            fields = _DateFields(str(serial_date.year), serial_date.month, serial_date.day)
        case [], [year, month, *remaining] if len(year) == 4 and len(remaining) < 2:
            fields = _DateFields(year, month, next(iter(remaining), None))
        case [], [month, year] if len(year) == 4:
            fields = _DateFields(year, month, None)
        case [], [first, second, year]:
            return {
                "dmy": _DateFields(year, month=second, day=first),
                "mdy": _DateFields(year, month=first, day=second),
            }
        case _:
            return {}
    return dict.fromkeys(_DATE_ORDERS, fields)
