"""Real Korean sales tables in the original published layouts."""

import csv
from collections import Counter

import fastexcel
import pytest

from tests.helpers.sales_layouts import read_sales_dict, write_csv_rows
from wattsift.readers.sales import detect_table_reader, read_sales
from wattsift.schemas.errors import WattsiftError


def get_table_path(data_directory, name):
    """Return the path of the table `name` in `data_directory`, after asserting that `read_sales` is detected."""
    path = data_directory / "native" / "monthly" / name
    assert detect_table_reader(path) is read_sales
    return path


def read_csv_rows(path, encoding="utf-8-sig"):
    return list(csv.reader(path.read_text(encoding).splitlines()))


def test_district_table_with_total_rows_and_the_unit_in_the_file_name_is_read(data_directory):
    path = get_table_path(data_directory, "kepco_sigungu_2021_jan_jul_kWh.csv")
    expected_sales = Counter()
    for _, province, _, sector, *cells in read_csv_rows(path)[1:]:
        if sector != "합 계":
            for month, cell in enumerate(cells, 1):
                expected_sales[province, f"2021-{month:02}"] += int(cell.replace(",", "")) / 1000
    province_sales, _ = read_sales_dict(path)
    assert province_sales == pytest.approx(expected_sales, rel=1e-6)

    district_sales, _ = read_sales_dict(path, region_column="gungu")
    assert len(district_sales) == 229 * 7
    assert district_sales["서울특별시 중구", "2021-01"] == pytest.approx(207_732.603)


def test_workbook_with_two_breakdowns_of_the_same_sales_is_counted_once(data_directory):
    path = get_table_path(data_directory, "kepco_sigungu_2013_MWh.xlsx")
    expected_sales = Counter()
    for _, province, _, sector, *cells in fastexcel.read_excel(path).load_sheet(0, header_row=2).to_polars().rows():
        if sector != "총계":
            for month, cell in enumerate(cells, 1):
                expected_sales[province, f"2013-{month:02}"] += float(cell)
    sales, diagnostics = read_sales_dict(path)
    assert sales == pytest.approx(expected_sales, rel=1e-4, abs=5)
    assert "'산업분류별' repeats the sales" in diagnostics


def test_stacked_header_requires_only_the_unit_option(data_directory):
    path = get_table_path(data_directory, "kosis_monthly_by_class_2010_2021_cp949.csv")
    years, sectors, _, _, *rows = read_csv_rows(path, "cp949")
    expected_sales = Counter()
    for month, row in enumerate(rows, 1):
        for year, sector, cell in zip(years[1:], sectors[1:], row[1:], strict=True):
            if sector != "합계":
                expected_sales["all", f"{year}-{month:02}"] += float(cell)
    with pytest.raises(WattsiftError, match="--sales-unit"):
        read_sales_dict(path)
    sales, _ = read_sales_dict(path, sales_unit="MWh")
    assert sales == pytest.approx(expected_sales, rel=1e-6)


def test_daily_rows_with_year_month_and_day_columns_are_summed_by_month(data_directory):
    path = get_table_path(data_directory, "kpx_daily_sentout_2001_2017_cp949.csv")
    expected_sales = Counter()
    for year, month, _, cell in read_csv_rows(path, "cp949")[1:]:
        expected_sales["all", f"{year}-{int(month):02}"] += float(cell)
    sales, _ = read_sales_dict(path)
    assert sales == pytest.approx(expected_sales)


def test_unit_change_is_rejected_unless_a_unit_column_is_added(data_directory, tmp_path):
    path = get_table_path(data_directory, "kepco_province_wide_2010_2021_mixed_units.csv")
    for options in ({}, {"sales_unit": "MWh"}):
        with pytest.raises(WattsiftError, match="fold in 2014-01, from line 70"):
            read_sales_dict(path, **options)

    header, *rows = read_csv_rows(path)
    rows_with_unit = [[*row, "MWh" if row[0] < "2014" else "kWh"] for row in rows]
    expected_sales = {
        (province, f"{year}-{month:02}"): int(cell) / (1 if year < "2014" else 1000)
        for year, province, *cells in rows
        for month, cell in enumerate(cells, 1)
    }
    sales, _ = read_sales_dict(write_csv_rows(tmp_path, [[*header, "단위"], *rows_with_unit]))
    assert sales == pytest.approx(expected_sales)
