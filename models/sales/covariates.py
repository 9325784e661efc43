"""Monthly weather and GDP: aggregation from days and quarters, and imputation of missing values.

Throughout, `covariates` has shape (months, len(COVARIATE_NAMES)), and `months` holds each row's month index. The first
`history_length` rows precede the forecast origin.
"""

from collections.abc import Mapping

import numpy as np

from .series import CDD_INDEX, HDD_INDEX, TEMPERATURE_INDEX, WEATHER_COLUMNS, FloatArray, IntArray

CLIMATE_NORMAL_YEARS = 12

_WARMING_C_PER_YEAR = 0.035
_GDP_GROWTH_WINDOW_MONTHS = 60
_MIN_GDP_MONTHS = 12


def compute_degree_days(
    daily_temperatures_c: FloatArray, day_count: int, cooling_base_c: float, heating_base_c: float
) -> tuple[float, float, float]:
    """Return the mean temperature, cooling degree days and heating degree days of a month of `day_count` days.

    Days that are absent from `daily_temperatures_c` are imputed with the mean of the others.

    >>> compute_degree_days(np.array([26.0, 15.0]), 2, 24, 18)
    (20.5, 2.0, 3.0)
    """
    cooling_degrees = np.maximum(daily_temperatures_c - cooling_base_c, 0)
    heating_degrees = np.maximum(heating_base_c - daily_temperatures_c, 0)
    degree_sums = np.array([daily_temperatures_c, cooling_degrees, heating_degrees]).sum(axis=1).tolist()
    mean_c, mean_cooling_c, mean_heating_c = (degree_sum / len(daily_temperatures_c) for degree_sum in degree_sums)
    return round(mean_c, 2), round(mean_cooling_c * day_count, 1), round(mean_heating_c * day_count, 1)


def get_monthly_gdp(month: int, gdp_by_period: Mapping[str, float]) -> float | None:
    """Return the value in `gdp_by_period` for `month`, falling back to the quarter, then the year, then None.

    >>> get_monthly_gdp(2026 * 12 + 1, {"2026": 100.0, "2026-Q1": 98.0})
    98.0
    """
    if not gdp_by_period:
        return None
    year, month_of_year = divmod(month, 12)
    for period in (f"{year}-{month_of_year + 1:02}", f"{year}-Q{month_of_year // 3 + 1}", str(year)):
        if period in gdp_by_period:
            return gdp_by_period[period]
    return None


def compute_monthly_normals(monthly_values: FloatArray, months: IntArray, history_length: int) -> FloatArray:
    """Return, per row of `monthly_values`, the calendar month's mean over the last CLIMATE_NORMAL_YEARS of history.

    `monthly_values` and the result have shape (months, n). A calendar month without any value has a mean of NaN.
    """
    window = slice(max(history_length - 12 * CLIMATE_NORMAL_YEARS, 0), history_length)
    month_indicators = (months[window, None] % 12 == np.arange(12)).T.astype(float)
    observation_counts = month_indicators @ ~np.isnan(monthly_values[window])
    monthly_sums = month_indicators @ np.nan_to_num(monthly_values[window])
    return (monthly_sums / np.where(observation_counts, observation_counts, np.nan))[months % 12]


def compute_expected_weather(
    covariates: FloatArray, months: IntArray, history_length: int, days_per_month: FloatArray
) -> FloatArray:
    """Return the temperature and degree-day normals of `covariates`, as (months, 3), plus a warming trend."""
    ones = np.ones_like(days_per_month)
    # Degree days are averaged per day, because February's length varies.
    divisors = np.column_stack([ones, days_per_month, days_per_month])
    normals = compute_monthly_normals(covariates[:, WEATHER_COLUMNS] / divisors, months, history_length)
    window_months = min(history_length, 12 * CLIMATE_NORMAL_YEARS)
    months_since_window_centre = np.arange(len(months)) - history_length + window_months / 2
    warming_c = _WARMING_C_PER_YEAR * months_since_window_centre / 12
    # Degree days respond to warming only on days beyond the base temperature. That is nearly every day once the month
    # averages 2 degrees beyond it.
    sensitivities = np.column_stack([ones, np.tanh(normals[:, CDD_INDEX] / 2), -np.tanh(normals[:, HDD_INDEX] / 2)])
    return (normals + sensitivities * warming_c[:, None]) * divisors


def apply_analogue_weather(
    covariates: FloatArray, months: IntArray, history_length: int, quantile: float
) -> FloatArray:
    """Return a copy of `covariates` in which each future month has the weather of an analogue month.

    The analogue is the historical instance of the same calendar month whose temperature is at `quantile`.
    """
    if np.isnan(covariates[:, TEMPERATURE_INDEX]).all():
        temperature_scores = covariates[:, CDD_INDEX] - covariates[:, HDD_INDEX]
    else:
        temperature_scores = covariates[:, TEMPERATURE_INDEX]
    observed_indices = np.flatnonzero(~np.isnan(temperature_scores[:history_length]))
    observed_calendar_months = months[observed_indices] % 12
    sorted_indices = observed_indices[np.lexsort([temperature_scores[observed_indices], observed_calendar_months])]
    observation_counts = np.bincount(observed_calendar_months, minlength=12)
    analogue_ranks = (
        observation_counts.cumsum() - observation_counts + np.rint(quantile * (observation_counts - 1)).astype(np.intp)
    )

    future_indices = history_length + np.flatnonzero(observation_counts[months[history_length:] % 12])
    analogue_indices = sorted_indices[analogue_ranks[months[future_indices] % 12]]
    scenario_covariates = covariates.copy()
    scenario_covariates[future_indices, WEATHER_COLUMNS] = covariates[analogue_indices, WEATHER_COLUMNS]
    return scenario_covariates


def compute_log_gdp_trend(gdp: FloatArray, history_length: int) -> FloatArray | None:
    """Return a linear trend of log `gdp` through the last historical value, with the last five years' growth rate.

    Return None if the first `history_length` months have fewer than _MIN_GDP_MONTHS values.
    """
    observed_indices = np.flatnonzero(~np.isnan(gdp[:history_length]))
    if len(observed_indices) < _MIN_GDP_MONTHS:
        return None
    last_index = observed_indices[-1]
    window_start = observed_indices.searchsorted(last_index - _GDP_GROWTH_WINDOW_MONTHS)
    first_index = observed_indices[min(window_start, len(observed_indices) - 2)]
    monthly_growth = np.log(gdp[last_index] / gdp[first_index]) / (last_index - first_index)
    return np.log(gdp[last_index]) + monthly_growth * (np.arange(len(gdp)) - last_index)


def impute_log_gdp(gdp: FloatArray, trend: FloatArray) -> FloatArray:
    """Return the logarithm of `gdp`, with each NaN imputed by interpolating the deviation from `trend`."""
    observed_indices = np.flatnonzero(~np.isnan(gdp))
    deviations = np.log(gdp[observed_indices]) - trend[observed_indices]
    return trend + np.interp(np.arange(len(gdp)), observed_indices, deviations)
