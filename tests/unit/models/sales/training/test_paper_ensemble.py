import numpy as np

from tests.helpers.sales_series import (
    FIRST_MONTH,
    ORIGIN,
    ORIGIN_INDEX,
    compute_mape,
    forecast_series,
    make_sales_series,
)


def test_paper_method_ignores_future_data_and_outperforms_the_seasonal_naive_forecast():
    series = make_sales_series()
    columns = forecast_series(series, method="paper")
    np.testing.assert_equal(forecast_series(series.slice_months(FIRST_MONTH, ORIGIN), method="paper"), columns)
    actual_mwh = series.sales_mwh[ORIGIN_INDEX:]
    assert compute_mape(columns["forecast_mwh"], actual_mwh) < compute_mape(columns["seasonal_naive_mwh"], actual_mwh)
