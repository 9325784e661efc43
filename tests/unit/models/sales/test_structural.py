import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.sales_series import ORIGIN, ORIGIN_INDEX, compute_mape, forecast_series, make_sales_series
from wattsift.models.sales.regions import ForecastOptions, forecast_regions
from wattsift.models.sales.series import SalesSeries

NULLABLE_COLUMNS = ("seasonal_naive_mwh", "hot_mwh", "cold_mwh")


@given(
    seed=st.integers(0, 10**6),
    factor=st.sampled_from([np.nan, -1, 0, 1e-3, 0.5, 1e4]),
    month_count=st.integers(ORIGIN_INDEX, ORIGIN_INDEX + 24),
)
def test_ex_ante_forecast_ignores_all_data_from_the_origin_on(seed, factor, month_count):
    rng = np.random.default_rng(seed)
    region, first_month, sales_mwh, covariates = make_sales_series()
    sales_mwh[ORIGIN_INDEX:] *= factor * rng.uniform(0.5, 2, 24)
    covariates[ORIGIN_INDEX:] *= factor * rng.uniform(0.5, 2, (24, 4))
    modified_series = SalesSeries(region, first_month, sales_mwh[:month_count], covariates[:month_count])
    np.testing.assert_equal(forecast_series(modified_series), forecast_series(make_sales_series()))


def test_ex_post_forecast_uses_future_covariates_but_not_future_sales():
    series = make_sales_series()
    modified_series = make_sales_series()
    modified_series.sales_mwh[ORIGIN_INDEX:] = 1
    ex_post_columns = forecast_series(series, known_inputs=True)
    np.testing.assert_equal(forecast_series(modified_series, known_inputs=True), ex_post_columns)

    actual_mwh = series.sales_mwh[ORIGIN_INDEX:]
    ex_ante_mape = compute_mape(forecast_series(series)["forecast_mwh"], actual_mwh)
    assert compute_mape(ex_post_columns["forecast_mwh"], actual_mwh) < 0.8 * ex_ante_mape


@given(
    history_length=st.integers(15, 96),
    missing_rows=st.sets(st.integers(0, 95), max_size=40),
    missing_covariates=st.sets(st.integers(0, 3)),
    is_ex_post=st.booleans(),
)
def test_missing_values_produce_a_finite_forecast_or_a_rejection(
    history_length, missing_rows, missing_covariates, is_ex_post
):
    series = make_sales_series().slice_months(ORIGIN - history_length, ORIGIN + 24)
    missing_rows = [row_index for row_index in missing_rows if row_index < history_length]
    series.sales_mwh[missing_rows] = np.nan
    series.covariates[missing_rows[::2]] = np.nan
    series.covariates[:, list(missing_covariates)] = np.nan
    result = forecast_regions([series], ORIGIN, ForecastOptions(known_inputs=is_ex_post))
    assert bool(result.rejected_regions) != bool(result.regions)
    for _, columns in result.regions.values():
        assert np.isfinite(
            [column_values for name, column_values in columns.items() if name not in NULLABLE_COLUMNS]
        ).all()
        assert compute_mape(columns["forecast_mwh"], series.sales_mwh[history_length:]) < 15


def test_constant_sales_produce_a_constant_forecast():
    series = SalesSeries("constant", ORIGIN - 36, sales_mwh=np.full(36, 100.0), covariates=np.full((36, 4), np.nan))
    assert forecast_series(series)["forecast_mwh"] == pytest.approx(100, rel=0.035)


@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_level_shift_is_tracked_and_reported(factor):
    series = make_sales_series()
    series.sales_mwh[ORIGIN_INDEX - 3 :] *= factor
    actual_mwh = series.sales_mwh[ORIGIN_INDEX:]
    forecast_input, columns = forecast_regions([series], ORIGIN, ForecastOptions()).regions["north"]
    assert compute_mape(columns["forecast_mwh"], actual_mwh) < 6
    assert ((columns["lower_95"] < actual_mwh) & (actual_mwh < columns["upper_95"])).all()
    [diagnostic] = forecast_input.diagnostics
    assert "off since 2019-10" in diagnostic
