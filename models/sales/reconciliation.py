"""Detect or build the total of several regions, and reconcile the regional forecasts with the total's forecast."""

from collections.abc import Sequence

import numpy as np

from .forecast import SalesEstimate
from .series import GDP_INDEX, FloatArray, ForecastInput, SalesSeries

_DETECTED_TOTAL_TOLERANCE = 0.002
_SEARCH_MONTHS = 36
_MAX_COMPARED_MONTHS = 12
_MIN_COMPARED_MONTHS = 6
_WEIGHT_MONTHS = 24
"""The number of recent months whose mean sales weight a region's covariates in the total."""


def _get_recent_common_sales(inputs: Sequence[ForecastInput]) -> FloatArray:
    """Return the sales, as (regions, months), of the latest months that are observed in all `inputs`."""
    sales_mwh = np.array(
        [
            region_input.history.slice_months(region_input.origin - _SEARCH_MONTHS, region_input.origin).sales_mwh
            for region_input in inputs
        ]
    )
    is_complete = ~np.isnan(sales_mwh).any(axis=0)
    return sales_mwh[:, is_complete][:, -_MAX_COMPARED_MONTHS:]


def is_sum_of_others(total_input: ForecastInput, inputs: Sequence[ForecastInput], tolerance: float) -> bool:
    """Return whether the other `inputs` sum to the recent sales of `total_input`, within a relative `tolerance`.

    `inputs` includes `total_input` itself.
    """
    sales_mwh = _get_recent_common_sales([total_input, *inputs])
    if sales_mwh.shape[1] < _MIN_COMPARED_MONTHS:
        return False
    total_mwh = sales_mwh[0]
    others_mwh = sales_mwh[1:].sum(axis=0) - total_mwh
    return bool(np.all(np.abs(others_mwh / total_mwh - 1) < tolerance))


def detect_total_region(inputs: Sequence[ForecastInput]) -> str | None:
    """Return the name of the largest region in `inputs` if its recent sales equal the others' sum, or else None."""
    if len(inputs) < 3:
        return None
    largest_input = inputs[int(_get_recent_common_sales(inputs).sum(axis=1).argmax())]
    return largest_input.history.region if is_sum_of_others(largest_input, inputs, _DETECTED_TOTAL_TOLERANCE) else None


def build_total_series(name: str, inputs: Sequence[ForecastInput]) -> SalesSeries:
    """Return the sum of the regions in `inputs`, as the series `name`.

    The weather is the sales-weighted mean over regions, and the GDP is an index: the sales-weighted geometric mean.
    """
    first_month = max(region_input.history.first_month for region_input in inputs)
    origin = inputs[0].origin
    histories = [region_input.history.slice_months(first_month, origin) for region_input in inputs]
    # The axes are (regions, months, covariates).
    covariates = np.array(
        [
            np.concatenate([history.covariates, region_input.future_covariates])
            for history, region_input in zip(histories, inputs, strict=True)
        ]
    )
    has_covariate = ~np.isnan(covariates[:, : origin - first_month]).all(axis=1, keepdims=True)
    mean_sales_mwh = np.array([np.nanmean(region_input.history.sales_mwh[-_WEIGHT_MONTHS:]) for region_input in inputs])
    weights = mean_sales_mwh[:, None, None] * has_covariate
    normalized_weights = weights / np.where(has_covariate.any(axis=0), weights.sum(axis=0), np.nan)
    covariates[..., GDP_INDEX] = np.log(covariates[..., GDP_INDEX])
    mean_covariates = (np.where(has_covariate, covariates, 0) * normalized_weights).sum(axis=0)
    mean_covariates[:, GDP_INDEX] = np.exp(mean_covariates[:, GDP_INDEX])

    history_mwh = np.sum([history.sales_mwh for history in histories], axis=0)
    future_mwh = np.full(inputs[0].horizon, np.nan)
    return SalesSeries(name, first_month, np.concatenate([history_mwh, future_mwh]), mean_covariates)


def reconcile_estimates(estimates: dict[str, SalesEstimate], total_region: str) -> dict[str, SalesEstimate]:
    """Return `estimates` adjusted so that the forecast of `total_region` equals the sum of the other forecasts.

    The reconciled total is the mean of its own forecast and the others' sum. The adjustment is distributed in
    proportion to each region's standard error, and never takes a region below half of its forecast.
    """
    total_estimate = estimates[total_region]
    subregions = {region: estimate for region, estimate in estimates.items() if region != total_region}
    forecasts_mwh = np.array([estimate.forecast_mwh for estimate in subregions.values()])
    errors_mwh = np.array([estimate.forecast_mwh * estimate.log_error_std for estimate in subregions.values()])
    adjustment_mwh = (total_estimate.forecast_mwh - forecasts_mwh.sum(axis=0)) / 2
    adjusted_mwh = np.maximum(forecasts_mwh + adjustment_mwh * errors_mwh / errors_mwh.sum(axis=0), forecasts_mwh / 2)

    reconciled_estimates = {
        region: estimate.scale_by_factor(region_mwh / estimate.forecast_mwh)
        for (region, estimate), region_mwh in zip(subregions.items(), adjusted_mwh, strict=True)
    }
    field_sums = (np.sum(field_values, axis=0) for field_values in zip(*reconciled_estimates.values(), strict=True))
    reconciled_estimates[total_region] = SalesEstimate(*field_sums)._replace(log_error_std=total_estimate.log_error_std)
    return {region: reconciled_estimates[region] for region in estimates}
