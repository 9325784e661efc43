"""Fit one member of the structural ensemble, as a Gaussian process over log sales per day.

The Cholesky factor of the history's covariance converts the residuals to innovations: standardized one-step forecast
errors. A forecast is a weighted sum of the innovations before its origin, so the same factor also gives the member's
forecasts from every earlier origin, which serve as backtests.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.months import format_iso_month
from .covariance import REFERENCE_MEMBER, MemberHyperparameters, compute_member_covariances
from .regressors import StructuralRegressors
from .series import FloatArray, ForecastInput, estimate_robust_std

BACKTEST_HORIZON_MONTHS = 24

_MAX_BACKTEST_ORIGINS = 72
_MIN_TRAINING_MONTHS = 13
_OUTLIER_Z_SCORE = 3.5
_MIN_OUTLIER_SCALE = 0.3
_LEVEL_SHIFT_SEARCH_MONTHS = 12
_MIN_LEVEL_SHIFT = 0.15
"""The smallest change in log sales that counts as a level shift."""
_PERMANENT_SHIFT_FRACTION = 0.75
"""The fraction of a level shift's variance that is permanent. The rest decays by _SHIFT_DECAY a month."""
_SHIFT_DECAY = 0.97
_MISSING_MONTH_VARIANCE = 1e4
"""The noise variance of a missing month, large enough to remove the month's influence on the fit."""
_BORDER_DIAGONAL = 1e100
"""A value large enough to keep a bordered covariance matrix positive definite."""


class MemberFit(NamedTuple):
    """The posterior of one member, in centred log sales per day."""

    level: FloatArray
    """The level in each forecast month."""
    season: FloatArray
    """The seasonal component in each forecast month."""
    variance: FloatArray
    """The forecast variance in each forecast month."""
    coefficient_z_scores: FloatArray
    """The distance of each regression coefficient from its prior mean, in prior standard deviations."""
    backtest_forecasts: FloatArray
    """The forecasts from earlier origins, with shape (origins, BACKTEST_HORIZON_MONTHS)."""
    backtest_variance: FloatArray
    """The variance of each of `backtest_forecasts`."""


def _factor_and_whiten(covariance: FloatArray, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the Cholesky factor L of `covariance`, and L⁻¹ times each of `rows`.

    NumPy has no triangular solver, and inversion is slow. Rows that are appended below a matrix are solved as a side
    effect of factoring it.
    """
    matrix_size = len(covariance)
    bordered_matrix = np.diag(np.full(matrix_size + len(rows), _BORDER_DIAGONAL))
    bordered_matrix[:matrix_size, :matrix_size] = covariance
    bordered_matrix[matrix_size:, :matrix_size] = rows
    cholesky_factor = np.linalg.cholesky(bordered_matrix)
    return cholesky_factor[:matrix_size, :matrix_size], cholesky_factor[matrix_size:, :matrix_size]


class GaussianProcessFitter:
    """The data of one forecast and the covariance terms that all members share. `fit_member` fits one member."""

    def __init__(self, forecast_input: ForecastInput) -> None:
        regressors = StructuralRegressors(forecast_input)
        history_length = regressors.history_length
        self.regressors = regressors
        self.is_ex_post = forecast_input.is_ex_post

        log_sales = np.log(forecast_input.history.sales_mwh / regressors.days_per_month[:history_length])
        self.is_observed = ~np.isnan(log_sales)
        self.mean_log_sales = float(np.mean(log_sales[self.is_observed][-12:]))
        self.centred_log_sales = log_sales - self.mean_log_sales
        prior_effects = sum(effect.prior_contribution[:history_length] for effect in regressors.effects)
        self._residuals = np.nan_to_num(self.centred_log_sales - prior_effects)

        # Scaling by the prior standard deviation gives every coefficient a standard normal prior.
        self._design_matrix = np.column_stack(
            [effect.design_matrix * effect.prior_std for effect in regressors.effects]
        )
        self._is_column_available = np.concatenate(
            [
                np.full(len(effect.prior_mean), self.is_ex_post or effect is not regressors.weather_effect)
                for effect in regressors.effects
            ]
        )
        """For each column of `_design_matrix`, whether its future values are available at the origin."""
        self._prior_forecast = regressors.calendar_effect.prior_contribution + regressors.gdp_effect.prior_contribution
        if self.is_ex_post:
            self._prior_forecast += regressors.weather_effect.prior_contribution

        self._member_covariances = compute_member_covariances(history_length, forecast_input.horizon)
        history_design = self._design_matrix[:history_length]
        missing_month_noise = np.diag(np.where(self.is_observed, 0, _MISSING_MONTH_VARIANCE))
        self._shared_covariance = history_design @ history_design.T + missing_month_noise
        """The term that every member adds to its covariance of the history."""
        self._model_level_shift(forecast_input)
        self._shared_covariance += np.diag(self._compute_outlier_variance())

        self._first_backtest_origin = max(history_length - _MAX_BACKTEST_ORIGINS, _MIN_TRAINING_MONTHS)
        origins = np.arange(self._first_backtest_origin, history_length)
        target_indices = origins[:, None] + np.arange(BACKTEST_HORIZON_MONTHS)
        self.target_indices = np.minimum(target_indices, history_length - 1)
        """The row of the history that each backtest forecast predicts, clipped to the last row."""
        self.is_scored: NDArray[np.bool_] = (target_indices < history_length) & self.is_observed[self.target_indices]

    def fit_member(self, member: MemberHyperparameters) -> MemberFit:
        history_length = self.regressors.history_length
        covariances = self._member_covariances[member]
        design_matrix = self._design_matrix
        is_available = self._is_column_available

        right_hand_sides = [
            self._residuals,
            design_matrix[:history_length].T,
            covariances.level[history_length:, :history_length],
            covariances.season[history_length:, :history_length],
        ]
        cholesky_factor, whitened_rows = _factor_and_whiten(
            self._build_history_covariance(member), np.vstack(right_hand_sides)
        )
        innovations = whitened_rows[0]
        # Column j of a gain matrix is the change in each row's estimate per unit of month j's innovation.
        coefficient_gains = whitened_rows[1 : 1 + len(is_available)]
        level_gains, season_gains = whitened_rows[1 + len(is_available) :].reshape(2, -1, history_length)

        regression_variance = np.square(design_matrix) @ is_available
        prior_variance = covariances.level.diagonal() + covariances.season.diagonal() + regression_variance
        forecast_gains = (
            level_gains + season_gains + (design_matrix[history_length:] * is_available) @ coefficient_gains
        )
        # The backtests must not use regressors that were unavailable at their origin.
        backtest_slice = slice(self._first_backtest_origin, history_length)
        backtest_gains = (
            cholesky_factor[backtest_slice] - (design_matrix[backtest_slice] * ~is_available) @ coefficient_gains
        )
        backtest_updates = self._sum_before_origins(backtest_gains * innovations)
        explained_variance = self._sum_before_origins(np.square(backtest_gains))
        return MemberFit(
            level=level_gains @ innovations,
            season=season_gains @ innovations,
            variance=prior_variance[history_length:] - np.square(forecast_gains).sum(axis=1),
            coefficient_z_scores=coefficient_gains @ innovations,
            backtest_forecasts=self._prior_forecast[self.target_indices] + backtest_updates,
            backtest_variance=prior_variance[self.target_indices] - explained_variance,
        )

    def _build_history_covariance(self, member: MemberHyperparameters) -> FloatArray:
        history_slice = slice(self.regressors.history_length)
        covariances = self._member_covariances[member]
        return (
            covariances.level[history_slice, history_slice]
            + covariances.season[history_slice, history_slice]
            + self._shared_covariance
        )

    def _model_level_shift(self, forecast_input: ForecastInput) -> None:
        """On a level shift, add a step term to `_member_covariances` and a diagnostic to `forecast_input`."""
        shift = self._detect_level_shift()
        if shift is None:
            return
        start_index, log_shift = shift
        row_indices = np.arange(len(self.regressors.months))
        decay = _SHIFT_DECAY ** np.abs(row_indices[:, None] - row_indices)
        correlation = _PERMANENT_SHIFT_FRACTION + (1 - _PERMANENT_SHIFT_FRACTION) * decay
        step_covariance = log_shift**2 * np.outer(row_indices >= start_index, row_indices >= start_index) * correlation
        self._member_covariances = {
            member: covariances._replace(level=covariances.level + step_covariance)
            for member, covariances in self._member_covariances.items()
        }
        month = format_iso_month(forecast_input.history.first_month + start_index)
        forecast_input.diagnostics.append(
            f"Sales have been {np.expm1(log_shift):+.0%} off since {month}. That is treated as a level shift."
        )

    def _detect_level_shift(self) -> tuple[int, np.floating] | None:
        """Return the start index and the log size of a level shift at the end of the history, or None.

        A shift is two or more final months whose forecast errors are all large and have the same sign. Without this
        check, they would be discounted as outliers.
        """
        history_length = self.regressors.history_length
        cholesky_factor, whitened_rows = _factor_and_whiten(
            self._build_history_covariance(REFERENCE_MEMBER), self._residuals[None]
        )
        innovations = whitened_rows[0]
        innovation_std = max(estimate_robust_std(innovations[self.is_observed]), 1)
        first_candidate_index = max(history_length - _LEVEL_SHIFT_SEARCH_MONTHS, _MIN_TRAINING_MONTHS)
        for start_index in range(first_candidate_index, history_length - 1):
            one_step_error = cholesky_factor[start_index, start_index] * innovations[start_index]
            if not self.is_observed[start_index] or abs(one_step_error) <= _MIN_LEVEL_SHIFT:
                continue
            trailing_factor = cholesky_factor[start_index:, start_index:]
            is_observed = self.is_observed[start_index:]
            errors = (trailing_factor @ innovations[start_index:])[is_observed]
            error_stds = np.linalg.norm(trailing_factor, axis=1)[is_observed]
            thresholds = np.maximum(_OUTLIER_Z_SCORE * innovation_std * error_stds, _MIN_LEVEL_SHIFT)
            if len(errors) > 1 and (np.all(errors > thresholds) or np.all(errors < -thresholds)):
                return start_index, np.mean(errors)
        return None

    def _compute_outlier_variance(self) -> FloatArray:
        """Return extra noise variance for each month whose leave-one-out error exceeds _OUTLIER_Z_SCORE."""
        precision = np.linalg.inv(self._build_history_covariance(REFERENCE_MEMBER))
        z_scores = precision @ self._residuals / np.sqrt(precision.diagonal())
        scale = max(estimate_robust_std(z_scores[self.is_observed]), _MIN_OUTLIER_SCALE)
        return 2 * np.maximum((z_scores / scale / _OUTLIER_Z_SCORE) ** 2 - 1, 0) / precision.diagonal()

    def _sum_before_origins(self, terms: FloatArray) -> FloatArray:
        """For each backtest origin and target month, sum the target's `terms` over the months before the origin.

        `terms` has a row for each month from the first backtest origin, and a column for each month of the history.
        The result has shape (origins, BACKTEST_HORIZON_MONTHS).
        """
        first_origin = self._first_backtest_origin
        initial_sums = terms[:, : first_origin - 1].sum(axis=1, keepdims=True)
        cumulative_sums = terms[:, first_origin - 1 :].cumsum(axis=1) + initial_sums
        return cumulative_sums[self.target_indices - first_origin, np.arange(len(terms))[:, None]]
