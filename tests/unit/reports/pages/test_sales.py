"""The reports of `forecast` and `evaluate sales`, opened in Chromium."""

import numpy as np
import polars as pl
import pytest

from tests.helpers.report_pages import (
    FORMULA_NAME,
    MARKUP_NAME,
    count_drawn_areas,
    find_section,
    read_table_rows,
    read_tooltip,
)
from wattsift.models.sales.regions import ForecastOptions
from wattsift.reports.backtest import backtest
from wattsift.reports.forecasting import Sources, forecast, read_regions
from wattsift.reports.pages.sales import write_backtest_report


@pytest.fixture
def sales_path(tmp_path):
    """Return the path of a sales CSV file with 36 months for two regions and 3 months for the region "short"."""
    rng = np.random.default_rng(0)
    rows = []
    for region, mean_mwh, month_count in ((MARKUP_NAME, 900, 36), (FORMULA_NAME, 500, 36), ("short", 5, 3)):
        for month_index in range(month_count):
            month = f"{2020 + month_index // 12}-{month_index % 12 + 1:02}"
            seasonal_factor = 1 + 0.2 * np.sin(month_index * np.pi / 6)
            rows.append((region, month, mean_mwh * (seasonal_factor + rng.normal(0, 0.01))))
    path = tmp_path / "sales.csv"
    pl.DataFrame(rows, ["region", "month", "sales_mwh"], orient="row").write_csv(path)
    return path


def test_backtest_report_draws_the_prediction_intervals_and_lists_the_mape_by_region(open_report, sales_path, tmp_path):
    regions = read_regions(sales_path, Sources()).regions
    result = backtest(regions, [2022 * 12 + 6], ForecastOptions(horizon=6))
    page = open_report(write_backtest_report(tmp_path, "sales", result))

    assert count_drawn_areas(find_section(page, MARKUP_NAME)) == 2
    expected_mape = result.scores["wattsift"].compute_region_mape(FORMULA_NAME)
    assert read_table_rows(find_section(page, "MAPE by region, %"))[1][:2] == [FORMULA_NAME, f"{expected_mape:.2f}"]


def test_forecast_report_shows_the_prediction_intervals_and_the_rejected_regions(open_report, sales_path, tmp_path):
    result = forecast(sales_path, tmp_path / "f.csv", options=ForecastOptions(horizon=12))
    page = open_report(tmp_path / "f-report.html")
    page.get_by_label("Region").select_option(label=FORMULA_NAME)

    columns = result.regions[FORMULA_NAME].columns
    last_interval = f"{columns['lower_95'][-1]:.0f} \N{EN DASH} {columns['upper_95'][-1]:.0f} MWh"
    assert f"95% interval\n{last_interval}" in read_tooltip(find_section(page, FORMULA_NAME), 0.99)
    assert "short was not forecast" in find_section(page, "Data quality").inner_text()
