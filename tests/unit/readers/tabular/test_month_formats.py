import polars as pl
import pytest

from wattsift.readers.tabular.months import parse_months
from wattsift.schemas.months import parse_iso_month


@pytest.mark.parametrize(
    ("december_cell", "january_cell"),
    [
        ("2019-12", "2020-1"),
        ("201912", "2020M01"),
        ("Dec-19", "January 2020"),
        ("01/12/2019", "01/01/2020"),
        ("12/31/2019 00:00", "1/31/20"),
        ("12.2019", "2020년 1월"),
        ("2019-12-01T00:00:00Z", "43831"),
    ],
)
def test_months_are_parsed_in_every_format(december_cell, january_cell):
    november_cell = december_cell.replace("12", "11")
    months = parse_months(pl.Series([december_cell, january_cell, november_cell, "Total"]), None).to_list()
    assert months[:2] == [parse_iso_month("2019-12"), parse_iso_month("2020-01")]
    assert months[-1] is None
