"""Split a series at the forecast origin, and clean and validate its history."""

import numpy as np

from ...schemas.errors import WattsiftError
from ...schemas.months import format_iso_month
from .series import (
    COVARIATE_NAMES,
    GDP_INDEX,
    MAX_GAP_MONTHS,
    MIN_HISTORY_MONTHS,
    FloatArray,
    ForecastInput,
    IntArray,
    SalesSeries,
    estimate_robust_std,
)

_UNIT_CHANGE_RATIO = 100
"""A larger ratio between the sales of consecutive months indicates a change of unit."""
_MAX_LISTED_MONTHS = 6

# A last month is partial if its log sales fall short of the expected value by more than a threshold.
_MIN_SHORTFALL = 0.1
_SHORTFALL_STD_COUNT = 4
_SHORT_HISTORY_SHORTFALL = 0.2
_GROWTH_STD_MONTHS = 60
_RECENT_GROWTH_MONTHS = 6
_MIN_GROWTH_MONTHS = 3
_REFERENCE_YEARS = 3


def build_forecast_input(
    series: SalesSeries, origin: int, horizon: int, is_ex_post: bool, country: str | None
) -> ForecastInput:
    """Return the input for forecasting `horizon` months of `series` from the month `origin`.

    Raise `WattsiftError` if the history is too short, too old, or in mixed units.
    """
    diagnostics: list[str] = []
    history = _clean_history(series.slice_months(min(series.first_month, origin), origin), origin, diagnostics)
    _validate_history(history, origin)
    if not is_ex_post:
        _mask_incomplete_gdp_period(history, origin)
        future_covariates = np.full((horizon, len(COVARIATE_NAMES)), np.nan)
        return ForecastInput(history, future_covariates, is_ex_post=False, country=country, diagnostics=diagnostics)

    future_covariates = series.slice_months(origin, origin + horizon).covariates
    _mask_non_positive_gdp(future_covariates)
    has_covariate = ~np.isnan(history.covariates).all(axis=0)
    incomplete_indices = np.flatnonzero(np.isnan(future_covariates[:, has_covariate]).any(axis=1))
    if not has_covariate.any():
        diagnostics.append("It has no weather or GDP, so it is forecast blind.")
    elif len(incomplete_indices):
        months = _format_months(origin + incomplete_indices)
        diagnostics.append(f"Normal weather and growth replace the missing inputs of {months}.")
    return ForecastInput(
        history, future_covariates, is_ex_post=bool(has_covariate.any()), country=country, diagnostics=diagnostics
    )


def _clean_history(history: SalesSeries, origin: int, diagnostics: list[str]) -> SalesSeries:
    """Set the invalid values of `history` to NaN in place, and return the months from the first sales to `origin`."""
    non_positive_indices = np.flatnonzero(history.sales_mwh <= 0)
    if len(non_positive_indices):
        history.sales_mwh[non_positive_indices] = np.nan
        months = _format_months(history.first_month + non_positive_indices)
        diagnostics.append(f"Sales of 0 or less count as missing: {months}.")
    _mask_non_positive_gdp(history.covariates)

    observed_indices = np.flatnonzero(~np.isnan(history.sales_mwh))
    if not len(observed_indices):
        return history
    history = history.slice_months(history.first_month + int(observed_indices[0]), origin)
    missing_indices = np.flatnonzero(np.isnan(history.sales_mwh))
    if len(missing_indices):
        months = _format_months(history.first_month + missing_indices)
        diagnostics.append(f"The model is fitted without the missing {months}.")
    _mask_partial_last_month(history, diagnostics)
    return history


def _validate_history(history: SalesSeries, origin: int) -> None:
    _reject_unit_change(history)
    month_count = int(np.sum(history.sales_mwh > 0))
    if month_count < MIN_HISTORY_MONTHS:
        raise WattsiftError(
            f"It has {month_count} month(s) of sales before {format_iso_month(origin)}, and needs {MIN_HISTORY_MONTHS}."
        )
    if origin - history.end_month > MAX_GAP_MONTHS:
        raise WattsiftError(
            f"Its sales end in {format_iso_month(history.end_month - 1)}, over two years before the origin."
        )


def _mask_non_positive_gdp(covariates: FloatArray) -> None:
    covariates[~(covariates[:, GDP_INDEX] > 0), GDP_INDEX] = np.nan


def _mask_incomplete_gdp_period(history: SalesSeries, origin: int) -> None:
    """Set the GDP in `history` to NaN for the quarter that contains `origin`, or for the year if GDP is annual.

    That value depends on months from the origin on, so it would leak into an ex ante forecast.
    """
    year_start = origin - origin % 12
    previous_year_gdp = history.slice_months(year_start - 12, year_start).covariates[:, GDP_INDEX]
    is_annual = len(set(previous_year_gdp.tolist())) == 1
    period_start = year_start if is_annual else origin - origin % 3
    history.covariates[max(period_start - history.first_month, 0) :, GDP_INDEX] = np.nan


def _mask_partial_last_month(history: SalesSeries, diagnostics: list[str]) -> None:
    """Set the last sales value of `history` to NaN if the shortfall against previous years exceeds a threshold."""
    last_index = history.end_month - history.first_month - 1
    log_sales = np.log(history.sales_mwh)
    annual_growth = log_sales[12:last_index] - log_sales[: max(last_index - 12, 0)]
    annual_growth = annual_growth[~np.isnan(annual_growth)][-_GROWTH_STD_MONTHS:]
    if last_index >= 12 and len(annual_growth) >= _MIN_GROWTH_MONTHS and not np.isnan(log_sales[last_index - 12]):
        # The reference is the minimum of several years, so that a mild winter after a cold one is not masked.
        reference_log_sales = np.nanmin(log_sales[last_index - 12 :: -12][:_REFERENCE_YEARS])
        expected_log_sales = reference_log_sales + np.median(annual_growth[-_RECENT_GROWTH_MONTHS:])
        growth_std = estimate_robust_std(annual_growth - np.median(annual_growth))
        threshold = max(_MIN_SHORTFALL, _SHORTFALL_STD_COUNT * growth_std)
    else:
        expected_log_sales = np.nanmin(log_sales[:last_index], initial=np.inf if last_index else -np.inf)
        threshold = _SHORT_HISTORY_SHORTFALL
    shortfall = expected_log_sales - log_sales[last_index]
    # If the previous month fell too, the drop is a level shift.
    is_level_shift = last_index > 12 and log_sales[last_index - 13] - log_sales[last_index - 1] > shortfall / 2
    if shortfall > threshold and not is_level_shift:
        history.sales_mwh[last_index] = np.nan
        diagnostics.append(
            f"{format_iso_month(history.first_month + last_index)} is {-np.expm1(-shortfall):.0%} below the expected "
            "sales. It was excluded as a partial month."
        )


def _reject_unit_change(history: SalesSeries) -> None:
    observed_indices = np.flatnonzero(history.sales_mwh > 0)
    log_ratios = np.diff(np.log(history.sales_mwh[observed_indices]))
    jump_indices = np.flatnonzero(np.abs(log_ratios) > np.log(_UNIT_CHANGE_RATIO))
    if len(jump_indices):
        log_ratio = log_ratios[jump_indices[0]]
        month = format_iso_month(history.first_month + int(observed_indices[jump_indices[0] + 1]))
        raise WattsiftError(
            f"Its sales {'jump' if log_ratio > 0 else 'drop'} {np.exp(abs(log_ratio)):,.0f}-fold in {month}. "
            "Give every month in the same unit."
        )


def _format_months(months: IntArray) -> str:
    listed_months = ", ".join(map(format_iso_month, months[:_MAX_LISTED_MONTHS].tolist()))
    if len(months) <= _MAX_LISTED_MONTHS:
        return listed_months
    return f"{listed_months} and {len(months) - _MAX_LISTED_MONTHS} more"
