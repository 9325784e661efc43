import pytest

from tests.helpers.sales_layouts import (
    MONTH_NAMES,
    REGIONS,
    SALES_BY_REGION,
    get_year_sales,
    read_sales_dict,
    write_workbook,
)
from wattsift.schemas.errors import WattsiftError


def make_year_rows(year):
    return [["Area (MWh)", *MONTH_NAMES], *([region, *get_year_sales(year, region)] for region in REGIONS)]


def test_sheets_with_different_years_are_combined(tmp_path):
    sheets = {"About": [["Our sales"]], "Empty": [], "2022": make_year_rows(2022), "2023": make_year_rows(2023)}
    sales, _ = read_sales_dict(write_workbook(tmp_path, sheets))
    assert sales == SALES_BY_REGION


def test_conflicting_sheets_require_the_sheet_option(tmp_path):
    path = write_workbook(tmp_path, {"2022": make_year_rows(2022), "2022 plan": make_year_rows(2023)})
    with pytest.raises(WattsiftError, match="--sheet"):
        read_sales_dict(path)
    sales, _ = read_sales_dict(path, sheet="2022")
    assert sales == {
        (region, month): sales_mwh for (region, month), sales_mwh in SALES_BY_REGION.items() if month < "2023"
    }
