from datetime import date

import pytest

from tests.helpers.sales_layouts import (
    ISO_MONTHS,
    LAYOUTS,
    REGIONS,
    SALES_BY_REGION,
    YEAR_MONTHS,
    get_all_sales,
    read_sales_dict,
    write_csv_rows,
    write_workbook,
)
from wattsift.readers.sales import detect_table_reader, read_sales
from wattsift.schemas.errors import WattsiftError


@pytest.mark.parametrize(("rows", "expected_sales"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_produces_the_same_sales(tmp_path, rows, expected_sales):
    for path in (write_csv_rows(tmp_path, rows), write_workbook(tmp_path, {"Data": rows})):
        sales, _ = read_sales_dict(path)
        assert sales == pytest.approx(expected_sales)
        assert detect_table_reader(path) is read_sales


def test_date_cells_in_a_workbook_header_are_read_as_months(tmp_path):
    header = ["Area (MWh)", *(date(year, month, 1) for year, month in YEAR_MONTHS)]
    rows = [header, *([region, *get_all_sales(region)] for region in REGIONS)]
    sales, _ = read_sales_dict(write_workbook(tmp_path, {"Data": rows}))
    assert sales == SALES_BY_REGION


@pytest.mark.parametrize(
    ("rows", "expected_error", "resolving_options"),
    [
        ([["month", "sales"], ["2022-01", 5]], "--sales-unit", {"sales_unit": "MWh"}),
        (
            [["state", "month", "made_mwh", "used_mwh"], ["a", "2022-01", 7, 2], ["b", "2022-01", 7, 3]],
            "--sales-column",
            {"sales_column": "used", "region_column": "none"},
        ),
        ([["In thousands"], ["month", "kWh"], ["2022-01", 5]], "--sales-unit", {"sales_unit": "MWh"}),
        ([["date", "sales_mwh"], ["01/02/2022", 5]], "--date-order", {"date_order": "mdy"}),
        ([["MWh"], ["Year", "Nov", "Dec", "Jan"], [2022, 50, 60, 70]], "fiscal", None),
        ([["MWh"], ["Area", "Jan", "Feb"], ["a", 50, 60]], "without a year", None),
        ([["MWh"], ["Area", *ISO_MONTHS[:3]], ["a", 50, 60, 70], ["a", 51, 60, 70]], "lines 3 and 4", None),
        ([["name", "age"], ["a", 50]], "no header", None),
    ],
)
def test_ambiguous_table_is_rejected_with_the_option_that_resolves_it(
    tmp_path, rows, expected_error, resolving_options
):
    path = write_csv_rows(tmp_path, rows)
    with pytest.raises(WattsiftError, match=expected_error):
        read_sales_dict(path)
    if resolving_options:
        sales, _ = read_sales_dict(path, **resolving_options)
        assert sales == {("all", "2022-01"): 5}
