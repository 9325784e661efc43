"""The default method: an ensemble of structural time series models of log sales per day, weighted by backtest error.

Each member is a Gaussian process with a random-walk level, a damped slope, a long-term trend, drifting seasonality,
transient deviations, noise, and regressions on weather, calendar and GDP. The members differ in how fast the level and
the seasonality change, and in the prior variance of the trend.
"""

import numpy as np

from .covariance import ENSEMBLE_MEMBERS
from .covariates import apply_analogue_weather
from .forecast import COLD_WEATHER_QUANTILE, HOT_WEATHER_QUANTILE, SalesEstimate
from .gaussian_process import BACKTEST_HORIZON_MONTHS, GaussianProcessFitter, MemberFit
from .series import WEATHER_COLUMNS, FloatArray, ForecastInput

_MAX_HISTORY_MONTHS = 144
_MEAN_DAYS_PER_MONTH = 365.25 / 12
_WEIGHT_EXPONENT = 3
"""A member's weight is inversely proportional to this power of its backtest error."""
_ERROR_EPSILON = 1e-3
"""This is added to each member's backtest error, so that the weights are defined when nothing is scored."""
_PRIOR_ERROR_SCALE = 1.15
"""The prior ratio of the actual error to the error that the model predicts."""
_PRIOR_ORIGIN_COUNT = 24
"""The weight of _PRIOR_ERROR_SCALE, as an equivalent number of backtest origins."""


def estimate_with_structural_model(forecast_input: ForecastInput) -> SalesEstimate:
    """Fit the ensemble to the last _MAX_HISTORY_MONTHS of `forecast_input`, and return the ensemble's estimate."""
    fitter = GaussianProcessFitter(forecast_input.truncate_history(_MAX_HISTORY_MONTHS))
    regressors = fitter.regressors
    history_length = regressors.history_length
    future_slice = slice(history_length, None)

    member_fits = [fitter.fit_member(member) for member in ENSEMBLE_MEMBERS]
    weights = _compute_member_weights(fitter, member_fits)
    fit = MemberFit(*(np.einsum("i,i...", weights, field_values) for field_values in zip(*member_fits, strict=True)))
    calendar_coefficients, gdp_coefficients, weather_coefficients = regressors.compute_coefficients(
        fit.coefficient_z_scores
    )

    normal_weather_effect = regressors.weather_normals @ weather_coefficients
    weather_anomaly_effect = regressors.weather_effect.design_matrix @ weather_coefficients
    mean_weather_effect = normal_weather_effect[history_length - 12 : history_length].mean()
    gdp_effect = regressors.gdp_effect.design_matrix[future_slice] @ gdp_coefficients
    calendar_effect = regressors.calendar_effect.design_matrix[future_slice] @ calendar_coefficients
    # The fitted level and season include the effect of normal weather, which is reported in the weather component.
    log_trend = fitter.mean_log_sales + fit.level + gdp_effect - mean_weather_effect + np.log(_MEAN_DAYS_PER_MONTH)
    log_season = fit.season - normal_weather_effect[future_slice] + mean_weather_effect
    log_weather = (normal_weather_effect + weather_anomaly_effect)[future_slice]
    log_calendar = calendar_effect + np.log(regressors.days_per_month[future_slice] / _MEAN_DAYS_PER_MONTH)
    cumulative_mwh = np.exp(np.cumsum([log_trend, log_season, log_weather, log_calendar], axis=0))
    forecast_mwh = cumulative_mwh[-1]

    def forecast_weather_scenario(quantile: float) -> FloatArray:
        covariates = apply_analogue_weather(regressors.covariates, regressors.months, history_length, quantile)
        scenario_effect = regressors.compute_weather_anomalies(covariates) @ weather_coefficients
        return forecast_mwh * np.exp(scenario_effect - weather_anomaly_effect)[future_slice]

    member_deviations = [member.level + member.season - fit.level - fit.season for member in member_fits]
    between_member_variance = weights @ np.square(member_deviations)
    error_scale = _estimate_error_scale(fitter, fit, weather_anomaly_effect)
    weather_variance = _estimate_weather_variance(fitter, weather_anomaly_effect)
    return SalesEstimate(
        forecast_mwh=forecast_mwh,
        log_error_std=np.sqrt(error_scale**2 * fit.variance + between_member_variance + weather_variance[future_slice]),
        hot_mwh=forecast_weather_scenario(HOT_WEATHER_QUANTILE),
        cold_mwh=forecast_weather_scenario(COLD_WEATHER_QUANTILE),
        components_mwh=np.diff(cumulative_mwh, axis=0, prepend=0),
    )


def _compute_member_weights(fitter: GaussianProcessFitter, member_fits: list[MemberFit]) -> FloatArray:
    """Return weights that sum to 1, from the total absolute backtest error of each of `member_fits`."""
    actual_log_sales = fitter.centred_log_sales[fitter.target_indices]
    errors = np.array(
        [
            np.abs(fit.backtest_forecasts - actual_log_sales)[fitter.is_scored].sum() + _ERROR_EPSILON
            for fit in member_fits
        ]
    )
    weights = errors**-_WEIGHT_EXPONENT
    return weights / np.sum(weights)


def _estimate_error_scale(fitter: GaussianProcessFitter, fit: MemberFit, weather_anomaly_effect: FloatArray) -> float:
    """Return the backtest error of `fit` relative to the predicted error, shrunk towards _PRIOR_ERROR_SCALE."""
    errors = fit.backtest_forecasts - fitter.centred_log_sales[fitter.target_indices]
    if not fitter.is_ex_post:
        # The error that unknown weather causes is estimated separately.
        errors += weather_anomaly_effect[fitter.target_indices]
    # A normal distribution's standard deviation is sqrt(pi / 2) times its mean absolute deviation.
    ratios = (np.abs(errors) / np.sqrt(fit.backtest_variance))[fitter.is_scored] * np.sqrt(np.pi / 2)
    origin_count = len(ratios) / BACKTEST_HORIZON_MONTHS
    weighted_sum = origin_count * ratios.sum() / max(len(ratios), 1) + _PRIOR_ORIGIN_COUNT * _PRIOR_ERROR_SCALE
    return weighted_sum / (origin_count + _PRIOR_ORIGIN_COUNT)


def _estimate_weather_variance(fitter: GaussianProcessFitter, weather_anomaly_effect: FloatArray) -> FloatArray:
    """Return the variance of `weather_anomaly_effect` for each month with missing weather, and 0 for other months."""
    regressors = fitter.regressors
    history_slice = slice(regressors.history_length)
    calendar_months = regressors.months % 12
    squared_effects = weather_anomaly_effect[history_slice] ** 2
    # Each calendar month has few samples, so its variance is shrunk towards that of all months.
    squared_effect_sums = np.bincount(calendar_months[history_slice], squared_effects, minlength=12) + 2 * np.mean(
        squared_effects
    )
    sample_counts = np.bincount(calendar_months[history_slice], minlength=12) + 1
    is_weather_missing = np.isnan(regressors.covariates[:, WEATHER_COLUMNS]).all(axis=1)
    return np.where(is_weather_missing, (squared_effect_sums / sample_counts)[calendar_months], 0)
