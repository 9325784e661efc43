import polars as pl
import pytest

from wattsift.readers.tabular.numbers import parse_numbers


@pytest.mark.parametrize("cells", [["39,696,747", "1,200", "(5)"], ["39.696.747", "1.200", "5-"]])
def test_thousands_separators_and_accounting_negatives_are_parsed(cells):
    assert parse_numbers(pl.Series(cells), None, may_be_thousands=True).to_list() == [39_696_747, 1200, -5]
