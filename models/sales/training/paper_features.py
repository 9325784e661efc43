"""The paper's monthly features, and their selection by correlation with sales."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..calendar import count_days_by_month
from ..covariates import compute_expected_weather, compute_log_gdp_trend, impute_log_gdp
from ..series import COVARIATE_NAMES, GDP_INDEX, WEATHER_COLUMNS, FloatArray, ForecastInput

TRAINING_MONTHS = 72

_MIN_CORRELATION = 0.5
_MIN_CORRELATION_SAMPLES = 4
_SEASONS = (range(12), (6, 7, 8), (11, 0, 1))
"""The calendar months of the full year, summer and winter, with 0 for January."""


class PaperFeatureTable(NamedTuple):
    """Features without missing values. `sales_mwh` covers the history, and the other arrays also cover the horizon."""

    sales_mwh: FloatArray
    month_of_year: FloatArray
    """The calendar month, with 0 for January."""
    covariates: dict[str, FloatArray]

    @property
    def history_length(self) -> int:
        return len(self.sales_mwh)

    def truncate_history(self, history_length: int) -> "PaperFeatureTable":
        """Return a table with the first `history_length` months as its history, and the remainder as its horizon."""
        return PaperFeatureTable(
            sales_mwh=self.sales_mwh[:history_length],
            month_of_year=self.month_of_year[: self.history_length],
            covariates={
                name: feature_values[: self.history_length] for name, feature_values in self.covariates.items()
            },
        )

    def select_covariates(self, names: list[str]) -> "PaperFeatureTable":
        return self._replace(covariates={name: self.covariates[name] for name in names})

    def scale_values(self, feature_values: FloatArray) -> FloatArray:
        """Apply min-max scaling to `feature_values`, with the range of the training months."""
        training_values = feature_values[: self.history_length][-TRAINING_MONTHS:]
        return (feature_values - training_values.min()) / (np.ptp(training_values) or 1)

    def unscale_sales(self, scaled_sales: FloatArray) -> FloatArray:
        """Convert min-max `scaled_sales` back to MWh."""
        training_mwh = self.sales_mwh[-TRAINING_MONTHS:]
        return scaled_sales * (np.ptp(training_mwh) or 1) + training_mwh.min()

    def to_feature_matrix(self) -> FloatArray:
        """Return the scaled month of the year and covariates, with one row per month."""
        features = (self.month_of_year, *self.covariates.values())
        return np.column_stack([self.scale_values(feature_values) for feature_values in features])


Predictor = Callable[[PaperFeatureTable], FloatArray]
"""A fitted model that forecasts the horizon of any table with the same history as the training table."""


def build_feature_table(forecast_input: ForecastInput, covariates: FloatArray) -> PaperFeatureTable:
    """Return the features for `covariates`, which has a row for each month of the history and the horizon.

    Missing weather is imputed with its normal, and missing GDP with its trend.
    """
    history = forecast_input.history
    history_length = len(history.sales_mwh)
    months = history.first_month + np.arange(len(covariates))
    day_counts = count_days_by_month(forecast_input.country, history.first_month, history.first_month + len(covariates))

    expected_weather = compute_expected_weather(covariates, months, history_length, day_counts.days)
    weather = np.where(np.isnan(covariates[:, WEATHER_COLUMNS]), expected_weather, covariates[:, WEATHER_COLUMNS])
    features = {
        name: feature_values
        for name, feature_values in zip(COVARIATE_NAMES[WEATHER_COLUMNS], weather.T, strict=True)
        if not np.isnan(feature_values).any()
    }
    gdp_trend = compute_log_gdp_trend(covariates[:, GDP_INDEX], history_length)
    if gdp_trend is not None:
        features["gdp"] = np.exp(impute_log_gdp(covariates[:, GDP_INDEX], gdp_trend))
    if forecast_input.country:
        features["holidays"] = day_counts.holidays
    features["weekdays"] = day_counts.days - day_counts.saturdays - day_counts.sundays - day_counts.weekday_holidays
    features["days"] = day_counts.days
    return PaperFeatureTable(impute_missing_months(history.sales_mwh), (months % 12).astype(np.float64), features)


def impute_missing_months(sales_mwh: FloatArray) -> FloatArray:
    """Return a copy of `sales_mwh` in which each NaN is interpolated from the same calendar month of other years.

    >>> float(impute_missing_months(np.array([10.0] * 12 + [np.nan] + [30.0] * 12))[12])
    20.0
    """
    imputed_mwh = sales_mwh.copy()
    for missing_index in np.flatnonzero(np.isnan(sales_mwh)):
        offset = missing_index % 12
        same_month_indices = np.flatnonzero(~np.isnan(sales_mwh[offset::12])) * 12 + offset
        if len(same_month_indices):
            imputed_mwh[missing_index] = np.interp(missing_index, same_month_indices, sales_mwh[same_month_indices])
        else:
            imputed_mwh[missing_index] = np.nanmean(sales_mwh)
    return imputed_mwh


def select_correlated_covariates(table: PaperFeatureTable) -> list[str]:
    """Return the covariates of `table` with |correlation with sales| >= _MIN_CORRELATION, highest first.

    As in the paper, GDP is correlated with the 12-month moving average of sales, and the others with sales divided by
    that average. The maximum over the full year, summer and winter counts. Holidays are compared as year-on-year
    differences, which isolates those that move between months.
    """
    history_length = table.history_length
    window = np.ones(12)
    moving_average = np.convolve(table.sales_mwh, window, "same") / np.convolve(np.ones(history_length), window, "same")
    correlations = {}
    for name in sorted(table.covariates.keys() - {"weekdays", "days"}):
        feature_values = table.covariates[name][:history_length]
        target = moving_average if name == "gdp" else table.sales_mwh / moving_average
        month_of_year = table.month_of_year[:history_length]
        if name == "holidays":
            feature_values = feature_values[12:] - feature_values[:-12]
            target = target[12:] - target[:-12]
            month_of_year = month_of_year[12:]
        season_masks = (np.isin(month_of_year, season) for season in _SEASONS)
        correlations[name] = max(
            _compute_absolute_correlation(feature_values[mask], target[mask]) for mask in season_masks
        )
    names = [name for name, correlation in correlations.items() if correlation >= _MIN_CORRELATION]
    return sorted(names, key=lambda name: -correlations[name])


def _compute_absolute_correlation(feature_values: FloatArray, target: FloatArray) -> float:
    """Return the absolute Pearson correlation of `feature_values` and `target`, or 0 for constant or short input."""
    if len(feature_values) < _MIN_CORRELATION_SAMPLES or not np.ptp(feature_values) or not np.ptp(target):
        return 0
    return abs(float(np.corrcoef(feature_values, target)[0, 1]))
