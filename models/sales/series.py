"""A region's monthly time series, and the part of it that a forecast method receives.

A month is an integer index: 12 * year + month of the year, with 0 for January.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]

COVARIATE_NAMES = ("mean_temp_c", "cdd", "hdd", "gdp")
TEMPERATURE_INDEX, CDD_INDEX, HDD_INDEX, GDP_INDEX = range(len(COVARIATE_NAMES))
WEATHER_COLUMNS = slice(0, GDP_INDEX)
MIN_HISTORY_MONTHS = 15
MAX_HORIZON_MONTHS = 60
MAX_GAP_MONTHS = 24
"""The maximum number of months between a region's last sales and the origin."""

_MEDIAN_ERROR_TO_STD = 1.48
"""The ratio of a normal distribution's standard deviation to its median absolute deviation."""


class SalesSeries(NamedTuple):
    """The values of consecutive months from `first_month`. Missing values are NaN."""

    region: str
    first_month: int
    sales_mwh: FloatArray
    covariates: FloatArray
    """One row per month, and one column for each of COVARIATE_NAMES."""

    def slice_months(self, start: int, stop: int) -> "SalesSeries":
        """Return a copy that covers exactly the months in `range(start, stop)`, padded with NaN."""
        row_indices = np.arange(start, stop) - self.first_month
        is_in_range = (row_indices >= 0) & (row_indices < len(self.sales_mwh))
        sales_mwh = np.full(len(row_indices), np.nan)
        sales_mwh[is_in_range] = self.sales_mwh[row_indices[is_in_range]]
        covariates = np.full((len(row_indices), len(COVARIATE_NAMES)), np.nan)
        covariates[is_in_range] = self.covariates[row_indices[is_in_range]]
        return SalesSeries(self.region, start, sales_mwh, covariates)

    @property
    def end_month(self) -> int:
        """The month after the last one that has positive sales."""
        return self.first_month + int(np.flatnonzero(self.sales_mwh > 0).max(initial=-1)) + 1


class ForecastInput(NamedTuple):
    """The input of a forecast method. Sales from `origin` onwards are excluded, to prevent data leakage."""

    history: SalesSeries
    """The series up to and including the month before the origin."""
    future_covariates: FloatArray
    """The covariates of each forecast month. They are all NaN in an ex ante forecast."""
    is_ex_post: bool
    country: str | None
    diagnostics: list[str]
    """Messages for the user. A forecast method may append to the list."""

    @property
    def origin(self) -> int:
        """The first forecast month."""
        return self.history.first_month + len(self.history.sales_mwh)

    @property
    def horizon(self) -> int:
        """The number of forecast months."""
        return len(self.future_covariates)

    def truncate_history(self, max_months: int) -> "ForecastInput":
        """Return a copy that keeps the last `max_months` of history, and shares `diagnostics` with this input."""
        first_month = max(self.history.first_month, self.origin - max_months)
        return self._replace(history=self.history.slice_months(first_month, self.origin))


def get_default_origin(regions: Sequence[SalesSeries]) -> int:
    """Return the month after the last sales in `regions`.

    A region that ends over MAX_GAP_MONTHS after the median region is ignored, because it probably has a mistyped date.
    """
    end_months = sorted(series.end_month for series in regions) or [0]
    median_end_month = end_months[(len(end_months) - 1) // 2]
    return max(end_month for end_month in end_months if end_month <= median_end_month + MAX_GAP_MONTHS)


def estimate_robust_std(errors: FloatArray) -> float:
    """Estimate the standard deviation of zero-mean `errors` from their median absolute value, which resists outliers.

    >>> estimate_robust_std(np.array([-1.0, 1.0, 500.0]))
    1.48
    """
    return _MEDIAN_ERROR_TO_STD * float(np.median(np.abs(errors)))


def forecast_seasonal_naive(forecast_input: ForecastInput) -> FloatArray:
    """Return, for each forecast month, the latest sales of the same calendar month in `forecast_input.history`."""
    history = forecast_input.history
    observed_indices = np.flatnonzero(history.sales_mwh > 0)
    latest_mwh = np.full(12, np.nan)
    latest_mwh[(history.first_month + observed_indices) % 12] = history.sales_mwh[observed_indices]
    return latest_mwh[(forecast_input.origin + np.arange(forecast_input.horizon)) % 12]
