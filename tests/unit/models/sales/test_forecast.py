import numpy as np
import pytest

from tests.helpers.sales_series import forecast_series, make_sales_series
from wattsift.models.sales.forecast import COMPONENT_COLUMNS

JANUARY = 0
FEBRUARY = 1
JULY = 6


@pytest.fixture(scope="module")
def forecast_columns():
    return forecast_series(make_sales_series(), growth_pct=3)


def test_prediction_intervals_are_nested(forecast_columns):
    ascending_columns = [
        forecast_columns[name] for name in ("lower_95", "lower_80", "forecast_mwh", "upper_80", "upper_95")
    ]
    assert (np.diff(ascending_columns, axis=0) > 0).all()


def test_components_sum_to_the_forecast(forecast_columns):
    assert sum(forecast_columns[name] for name in COMPONENT_COLUMNS) == pytest.approx(
        forecast_columns["forecast_mwh"], rel=1e-6
    )


def test_components_attribute_heating_to_weather_and_a_short_month_to_the_calendar(forecast_columns):
    assert forecast_columns["weather_mwh"][JANUARY] > 0.15 * forecast_columns["forecast_mwh"][JANUARY] > 0
    assert forecast_columns["calendar_mwh"][FEBRUARY] < 0


def test_hot_weather_raises_summer_sales_and_lowers_winter_sales(forecast_columns):
    assert (
        forecast_columns["hot_mwh"][JULY] > forecast_columns["forecast_mwh"][JULY] > forecast_columns["cold_mwh"][JULY]
    )
    assert (
        forecast_columns["hot_mwh"][JANUARY]
        < forecast_columns["forecast_mwh"][JANUARY]
        < forecast_columns["cold_mwh"][JANUARY]
    )


def test_high_growth_scenario_compounds_annually(forecast_columns):
    assert forecast_columns["high_growth_mwh"][-1] / forecast_columns["forecast_mwh"][-1] == pytest.approx(
        1.03**2, rel=0.002
    )
