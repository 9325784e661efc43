"""Convert between ISO months, such as 2026-03, and month indices, which count from January of year 0."""

from datetime import date
from typing import Annotated

from msgspec import Meta

MIN_YEAR = 1950
MAX_YEAR = 2099
YEAR_PATTERN = r"(19[5-9]\d|20\d\d)"

IsoMonth = Annotated[str, Meta(pattern=f"^{YEAR_PATTERN}-(0[1-9]|1[0-2])$", max_length=7)]


def parse_iso_month(text: str) -> int:
    """Return the month index of `text`, which starts with YYYY-MM."""
    year = int(text[:4])
    month_number = int(text[5:7])
    return year * 12 + month_number - 1


def get_month_index(day: date) -> int:
    """Return the index of the month that contains `day`."""
    return day.year * 12 + day.month - 1


def format_iso_month(month_index: int) -> str:
    """Return `month_index` as YYYY-MM."""
    return f"{month_index // 12}-{month_index % 12 + 1:02}"
