from datetime import date, timedelta

import pytest

from tests.helpers.sales_layouts import (
    LONG_FORMAT_ROWS,
    MERGED_CELLS_ROWS,
    SALES_BY_REGION,
    SECTORS,
    TOTAL_SALES,
    get_all_sales,
    index_by_month,
    read_sales_dict,
    write_csv_rows,
)


def test_region_column_option_selects_the_key(tmp_path):
    path = write_csv_rows(tmp_path, MERGED_CELLS_ROWS)
    sales_by_sector = {}
    for sector in SECTORS:
        sales_by_sector |= index_by_month(sector, get_all_sales(sector=sector))
    assert read_sales_dict(path, region_column="class")[0] == sales_by_sector
    assert read_sales_dict(path, region_column="none")[0] == TOTAL_SALES


def test_diagnostics_describe_the_inferred_layout(tmp_path):
    _, diagnostics = read_sales_dict(write_csv_rows(tmp_path, MERGED_CELLS_ROWS))
    assert "months across the columns" in diagnostics
    assert "in MWh, by the title" in diagnostics
    assert "those of 'Province'" in diagnostics
    assert "their components: 'Total'" in diagnostics


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%Y,%m,%d"])
def test_daily_rows_are_summed_and_partial_months_are_reported(tmp_path, date_format):
    dates = [date(2024, 1, 1) + timedelta(day_offset) for day_offset in range(120) if day_offset != 70]
    time_header = ["year", "month", "day"] if "," in date_format else ["date"]
    rows = [[*row_date.strftime(date_format).split(","), 10] for row_date in dates]
    duplicate_row = rows[0]
    sales, diagnostics = read_sales_dict(
        write_csv_rows(tmp_path, [[*time_header, "Sales (MWh)"], duplicate_row, *rows])
    )
    assert sales == {("all", "2024-01"): 310, ("all", "2024-02"): 290}
    assert "count as missing: '2024-03', '2024-04'" in diagnostics


def test_month_without_one_class_is_missing_instead_of_understated(tmp_path):
    sales, diagnostics = read_sales_dict(write_csv_rows(tmp_path, LONG_FORMAT_ROWS[:-1]))
    assert SALES_BY_REGION.keys() - sales.keys() == {("South", "2023-12")}
    assert "lack a component of 'class'" in diagnostics


def test_unit_with_a_space_is_parsed_and_similar_region_names_are_reported(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("region,month,Sales (K Wh)\nNorth,2024-01,5000\nNORTH,2024-02,6000\n")
    sales, diagnostics = read_sales_dict(path)
    assert sales == {("North", "2024-01"): 5, ("NORTH", "2024-02"): 6}
    assert "'North' and 'NORTH' were read as two regions" in diagnostics
