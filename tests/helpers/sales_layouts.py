"""The same two years of sales in many table layouts, and writers for them."""

import csv
from calendar import month_abbr
from datetime import date

import numpy as np
import xlsxwriter

from wattsift.readers.sales import TableOptions, read_sales

YEARS = (2022, 2023)
MONTHS = range(1, 13)
MONTH_NAMES = month_abbr[1:]
YEAR_MONTHS = [(year, month) for year in YEARS for month in MONTHS]
ISO_MONTHS = [f"{year}-{month:02}" for year, month in YEAR_MONTHS]
REGIONS = ("North", "South")
SECTORS = ("Residential", "Commercial", "Industrial")

_SALES_MWH = np.random.default_rng(0).integers(1000, 9000, (len(REGIONS), len(SECTORS), len(YEARS), len(MONTHS)))


def get_sales(year, month, region=None, sector=None):
    """Return one month's sales in MWh. A `region` or `sector` of None sums over all of them."""
    region_index = REGIONS.index(region) if region else slice(None)
    sector_index = SECTORS.index(sector) if sector else slice(None)
    return int(_SALES_MWH[region_index, sector_index, YEARS.index(year), month - 1].sum())


def get_year_sales(year, region=None, sector=None):
    return [get_sales(year, month, region, sector) for month in MONTHS]


def get_all_sales(region=None, sector=None):
    return [get_sales(year, month, region, sector) for year, month in YEAR_MONTHS]


def index_by_month(name, sales_mwh):
    """Return the two years of `sales_mwh` in the form of `read_sales_dict`, for the region `name`."""
    return {(name, month): value for month, value in zip(ISO_MONTHS, sales_mwh, strict=True)}


SALES_BY_REGION = index_by_month("North", get_all_sales("North")) | index_by_month("South", get_all_sales("South"))
TOTAL_SALES = index_by_month("all", get_all_sales())


def write_csv_rows(directory, rows, name="table.csv"):
    path = directory / name
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def write_workbook(directory, rows_by_sheet):
    path = directory / "book.xlsx"
    with xlsxwriter.Workbook(path) as workbook:
        date_format = workbook.add_format({"num_format": "mmm-yy"})
        for name, rows in rows_by_sheet.items():
            worksheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                has_dates = any(isinstance(cell, date) for cell in row)
                worksheet.write_row(index, 0, row, date_format if has_dates else None)
    return path


def read_sales_dict(path, **options):
    """Return the non-null sales in `path` by region and month, and the diagnostics as one string."""
    records, diagnostics = read_sales(path, TableOptions(**options))
    assert len({(record.region, record.month) for record in records}) == len(records)
    sales = {(record.region, record.month): record.sales_mwh for record in records if record.sales_mwh is not None}
    return sales, " ".join(diagnostics)


def _build_merged_cells_rows():
    rows = [["Electricity sold (MWh)"], [], ["Year", "Province", "Class", *MONTH_NAMES, "Total"]]
    for year in YEARS:
        for region in REGIONS:
            for sector in (*SECTORS, None):
                year_cell = year if (region, sector) == ("North", "Residential") else ""
                region_cell = region if sector == "Residential" else ""
                sales = get_year_sales(year, region, sector)
                rows.append([year_cell, region_cell, sector or "Total", *sales, sum(sales)])
    return [*rows, ["Source: the utility"]]


def _build_unit_column_rows():
    rows = [["description", "measure", "units", *(f"{MONTH_NAMES[month - 1]} {year}" for year, month in YEAR_MONTHS)]]
    for region in REGIONS:
        sales_gwh = [mwh / 1000 for mwh in get_all_sales(region)]
        rows.append([region, "Sales", "million kilowatthours", *sales_gwh[:-1], f"{sales_gwh[-1]:.4f}"])
    return rows + [[region, "Revenue", "million dollars", *range(300, 348, 2)] for region in REGIONS]


def _build_year_columns_rows():
    rows = [["Month (kWh)", *YEARS, "Average"]]
    rows += [[MONTH_NAMES[month - 1], *(1000 * get_sales(year, month) for year in YEARS), 5] for month in MONTHS]
    return [*rows, ["Total", *(1000 * sum(get_year_sales(year)) for year in YEARS), 5]]


def _build_stacked_header_rows():
    rows = [
        ["", "", "", "", *(cell for sector in (*SECTORS, "Total") for cell in (sector.upper(), "", ""))],
        ["", "", "", "", *["Revenue", "Sales", "Price"] * 4],
        ["Year", "Month", "State", "Data Status", *["Thousand Dollars", "Megawatthours", "Cents/kWh"] * 4],
    ]
    for year, month in reversed(YEAR_MONTHS):
        for region in REGIONS:
            row = [year, month, region, "Final" if year == 2022 else "Preliminary"]
            for sector in (*SECTORS, None):
                row += [70, get_sales(year, month, region, sector), 9.5]
            rows.append(row)
    return rows


def _build_code_columns_rows():
    rows = [["period", "stateid", "stateDescription", "sectorid", "sectorName", "customers", "sales", "sales-units"]]
    for year, month in YEAR_MONTHS:
        for region in REGIONS:
            for sector in (None, *SECTORS):
                labels = [f"{year}-{month:02}", region, f"The {region}", (sector or "ALL")[:3], sector or "all sectors"]
                rows.append([*labels, 12, get_sales(year, month, region, sector), "megawatt hours"])
    return rows


def _build_region_columns_rows():
    rows = [["Month", "Island (MWh)", "North (MWh)", "South (MWh)"]]
    for year, month in YEAR_MONTHS:
        rows.append([f"{year}{month:02}", *(get_sales(year, month, region) for region in (None, *REGIONS))])
    return rows


def _build_sector_columns_rows():
    rows = [["Sales, MWh"], ["Month", *SECTORS]]
    for year in YEARS:
        rows.append([f"Year {year}", 7, 8, 9])
        for month in MONTHS:
            label = f"{MONTH_NAMES[month - 1]}-{year % 100}"
            rows.append([label, *(get_sales(year, month, sector=sector) for sector in SECTORS)])
    return rows


def _build_unlabelled_totals_rows():
    rows = [["MWh"], ["No.", "Zone", "Class", *ISO_MONTHS]]
    for region_index, region in enumerate(REGIONS):
        sales_by_label = {
            "Retail": get_all_sales(region),
            "Homes": get_all_sales(region, "Residential"),
            "Shops": get_all_sales(region, "Commercial"),
            "Works": get_all_sales(region, "Industrial"),
            # This subtotal has a rounding error of 1.
            "Business": np.subtract(get_all_sales(region), get_all_sales(region, "Residential")) + 1,
        }
        for number, (label, sales) in enumerate(sales_by_label.items(), 10 * region_index):
            rows.append([number, region, label, *sales])
    return rows


def _build_year_sections_rows():
    rows = [["Sales in MWh"]]
    for year in YEARS:
        rows += [[year], ["Area", *MONTH_NAMES], *([region, *get_year_sales(year, region)] for region in REGIONS)]
    return rows


def _build_region_sections_rows():
    rows = [["Year (MWh)", *MONTH_NAMES]]
    for region in REGIONS:
        rows += [[region], *([year, *get_year_sales(year, region)] for year in YEARS)]
    return rows


def _build_compound_key_rows():
    rows = [["description", "units", "source key", *ISO_MONTHS]]
    for region in REGIONS:
        for sector in (None, *SECTORS):
            description = f"{region} : {sector or 'all sectors'}"
            rows.append([description, "MWh", f"{region}.{sector}", *get_all_sales(region, sector)])
    return rows


MERGED_CELLS_ROWS = _build_merged_cells_rows()
LONG_FORMAT_ROWS = [["region", "class", "month", "sales_mwh"]] + [
    [region, sector, f"{year}-{month}", get_sales(year, month, region, sector)]
    for region in REGIONS
    for sector in SECTORS
    for year, month in YEAR_MONTHS
]

LAYOUTS = {
    "month columns, merged cells, and a total row and column": (MERGED_CELLS_ROWS, SALES_BY_REGION),
    "year-month columns, a unit column and other measures": (_build_unit_column_rows(), SALES_BY_REGION),
    "year columns": (_build_year_columns_rows(), TOTAL_SALES),
    "years in the column names": (
        [["Month", "Sales 2022 (MWh)", "Sales 2023 (MWh)"]]
        + [[month, get_sales(2022, month), get_sales(2023, month)] for month in MONTHS],
        TOTAL_SALES,
    ),
    "years merged above months": (
        [["Unit: MWh"], ["", 2022, *[""] * 11, 2023], ["Area", *MONTH_NAMES, *MONTH_NAMES]]
        + [[region, *get_all_sales(region)] for region in REGIONS],
        SALES_BY_REGION,
    ),
    "stacked header of classes and measures": (_build_stacked_header_rows(), SALES_BY_REGION),
    "long format with code columns": (_build_code_columns_rows(), SALES_BY_REGION),
    "region columns with an unlabelled total": (_build_region_columns_rows(), SALES_BY_REGION),
    "class columns and a row for each year": (_build_sector_columns_rows(), TOTAL_SALES),
    "unlabelled subtotal and total rows": (_build_unlabelled_totals_rows(), SALES_BY_REGION),
    "a section for each year": (_build_year_sections_rows(), SALES_BY_REGION),
    "a section for each region": (_build_region_sections_rows(), SALES_BY_REGION),
    "two keys in one label": (_build_compound_key_rows(), SALES_BY_REGION),
    "a first month without a value": (
        [["month", "sales_mwh"], ["2021-12", "n/a"], *map(list, zip(ISO_MONTHS, get_all_sales(), strict=True))],
        TOTAL_SALES,
    ),
    "long format with a class column": (LONG_FORMAT_ROWS, SALES_BY_REGION),
}
"""For each layout's description, its rows and the sales that reading them must give."""
