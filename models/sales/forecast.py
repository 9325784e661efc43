"""The interface of a forecast method, and the output columns that are derived from its estimate."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from ...schemas.errors import require_extra
from .series import FloatArray, ForecastInput, forecast_seasonal_naive

ForecastMethod = Literal["default", "paper"]
ForecastColumns = dict[str, FloatArray]
"""Output columns by name. Each has one element per forecast month."""

METHOD_VERSION = 1
"""Increment this when a method's results change."""
PREDICTION_BOUND_Z_SCORES = {"lower_80": -1.28, "upper_80": 1.28, "lower_95": -2.15, "upper_95": 2.15}
"""Each bound in standard deviations of log sales. The 95% bounds exceed a normal's, because errors are heavy-tailed."""
COMPONENT_COLUMNS = ("trend_mwh", "season_mwh", "weather_mwh", "calendar_mwh")
HOT_WEATHER_QUANTILE = 0.9
COLD_WEATHER_QUANTILE = 0.1

_SIGNIFICANT_DIGITS = 8
"""The precision of the output columns. Further digits differ between machines."""


class SalesEstimate(NamedTuple):
    """The output of a forecast method. Each array has one element per forecast month."""

    forecast_mwh: FloatArray
    log_error_std: FloatArray
    """The standard deviation of the error in log sales."""
    hot_mwh: FloatArray
    cold_mwh: FloatArray
    components_mwh: FloatArray
    """One row for each of COMPONENT_COLUMNS. They sum to `forecast_mwh`, or are NaN if the method has no components."""

    def scale_by_factor(self, factor: FloatArray) -> "SalesEstimate":
        return SalesEstimate(
            forecast_mwh=self.forecast_mwh * factor,
            log_error_std=self.log_error_std,
            hot_mwh=self.hot_mwh * factor,
            cold_mwh=self.cold_mwh * factor,
            components_mwh=self.components_mwh * factor,
        )


def get_forecast_function(method: ForecastMethod) -> Callable[[ForecastInput], SalesEstimate]:
    """Import and return the function that implements `method`."""
    if method == "paper":
        with require_extra("train"):
            from .training.paper_ensemble import estimate_with_paper_ensemble
        return estimate_with_paper_ensemble
    from .structural import estimate_with_structural_model

    return estimate_with_structural_model


def limit_to_one_thread(method: ForecastMethod) -> AbstractContextManager[object]:
    """Limit the native libraries of `method` to one thread.

    The matrices are too small to gain from threads, and a single thread makes the summation order deterministic.
    """
    return _get_thread_pool_controller(method).limit(limits=1)


@cache
def _get_thread_pool_controller(method: ForecastMethod) -> ThreadpoolController:
    """Return a controller for the thread pools of `method`, cached because construction takes a millisecond."""
    # A controller only detects libraries that are already loaded.
    get_forecast_function(method)
    return ThreadpoolController()


def compute_forecast_columns(
    forecast_input: ForecastInput, estimate: SalesEstimate, growth_pct: float
) -> ForecastColumns:
    """Return the output columns of `estimate`. The growth scenarios change the annual growth by ±`growth_pct`."""
    forecast_mwh = estimate.forecast_mwh
    years_since_origin = (np.arange(len(forecast_mwh)) + 0.5) / 12
    has_weather_scenarios = np.any(estimate.hot_mwh != estimate.cold_mwh)
    missing_column = np.full(len(forecast_mwh), np.nan)
    bounds = {
        name: forecast_mwh * np.exp(z_score * estimate.log_error_std)
        for name, z_score in PREDICTION_BOUND_Z_SCORES.items()
    }
    columns = {
        "forecast_mwh": forecast_mwh,
        **bounds,
        "seasonal_naive_mwh": forecast_seasonal_naive(forecast_input),
        "hot_mwh": estimate.hot_mwh if has_weather_scenarios else missing_column,
        "cold_mwh": estimate.cold_mwh if has_weather_scenarios else missing_column,
        "high_growth_mwh": forecast_mwh * (1 + growth_pct / 100) ** years_since_origin,
        "low_growth_mwh": forecast_mwh * (1 - growth_pct / 100) ** years_since_origin,
        **dict(zip(COMPONENT_COLUMNS, estimate.components_mwh, strict=True)),
    }
    decimals = _SIGNIFICANT_DIGITS - 1 - int(np.log10(forecast_mwh.max()))
    # Adding 0.0 converts -0.0 to 0.0.
    return {name: column_values.round(decimals) + 0.0 for name, column_values in columns.items()}
