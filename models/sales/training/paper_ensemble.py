"""The paper's ensemble: a weighted mean of LSTM-FC and XGBoost, with a weight for each calendar month.

Covariates, hyperparameters and weights are all selected on the last year of the history.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from ....schemas.errors import WattsiftError
from ..covariates import apply_analogue_weather
from ..forecast import COLD_WEATHER_QUANTILE, COMPONENT_COLUMNS, HOT_WEATHER_QUANTILE, SalesEstimate
from ..series import FloatArray, ForecastInput
from .paper_features import (
    TRAINING_MONTHS,
    PaperFeatureTable,
    Predictor,
    build_feature_table,
    select_correlated_covariates,
)
from .paper_network import NETWORK_PARAMETER_GRID, fit_network
from .paper_regressions import forecast_with_regression
from .paper_trees import TREE_PARAMETER_GRID, TreeHyperparameters, fit_trees

Hyperparameters = TypeVar("Hyperparameters")

_VALIDATION_MONTHS = 12
_MIN_HISTORY_MONTHS = 36
_NETWORK_COUNT = 3
_MIN_FORECAST_RATIO = 1e-3
"""The positive lower bound of a forecast, relative to the lowest historical sales."""
_SCENARIO_RANGE_STDS = 2.56
"""The distance between the hot and cold weather quantiles, in standard deviations of a normal distribution."""
_INITIAL_VARIANCE_FACTOR = 1.5
"""The first forecast month's variance relative to the validation year's. The factor grows by 1 a year."""


class _FittedEnsemble(NamedTuple):
    forecast_input: ForecastInput
    """The input, truncated to the history that was used."""
    covariates: FloatArray
    """The covariates of that history and of the horizon."""
    predictors: dict[str, Predictor]
    """The models `lstm`, `xgboost` and `ensemble`."""
    validation_rmse: float
    """The root mean square of the ensemble's relative errors on the validation year."""


def _compute_validation_errors(
    table: PaperFeatureTable,
    fit_model: Callable[[PaperFeatureTable, Hyperparameters], Predictor],
    hyperparameters: Hyperparameters,
) -> FloatArray:
    """Call `fit_model` on `table` without the last _VALIDATION_MONTHS, and return those months' relative errors."""
    training_table = table.truncate_history(table.history_length - _VALIDATION_MONTHS)
    predictor = fit_model(training_table, hyperparameters)
    return predictor(training_table) / table.sales_mwh[-_VALIDATION_MONTHS:] - 1


def _search_grid(
    table: PaperFeatureTable,
    fit_model: Callable[[PaperFeatureTable, Hyperparameters], Predictor],
    grid: Sequence[Hyperparameters],
) -> tuple[Hyperparameters, FloatArray]:
    """Return the hyperparameters in `grid` with the lowest mean validation error, and their errors by month."""
    trials = [
        (hyperparameters, _compute_validation_errors(table, fit_model, hyperparameters)) for hyperparameters in grid
    ]
    return min(trials, key=lambda trial: np.abs(trial[1]).mean())


def _select_covariates(table: PaperFeatureTable) -> list[str]:
    """Return the correlated covariates of `table` that lower either model's validation error in forward selection."""

    def compute_model_errors(names: list[str]) -> FloatArray:
        candidate_table = table.select_covariates(names)
        tree_errors = _compute_validation_errors(candidate_table, fit_trees, TreeHyperparameters())
        network_errors = _compute_validation_errors(candidate_table, fit_network, NETWORK_PARAMETER_GRID[0])
        return np.array([np.abs(tree_errors).mean(), np.abs(network_errors).mean()])

    selected_names: list[str] = []
    best_errors = compute_model_errors([])
    for name in select_correlated_covariates(table):
        errors = compute_model_errors([*selected_names, name])
        if (errors < best_errors).any():
            selected_names.append(name)
            best_errors = errors
    return selected_names


def _compute_inverse_error_weights(errors: FloatArray) -> FloatArray:
    """Return the inverse of each absolute value of `errors`, smoothed by adding the mean absolute error."""
    return 1 / (np.abs(errors) + np.abs(errors).mean() + 1e-9)


def _fit_ensemble(forecast_input: ForecastInput) -> _FittedEnsemble:
    month_count = len(forecast_input.history.sales_mwh)
    if month_count < _MIN_HISTORY_MONTHS:
        raise WattsiftError(
            f"It has {month_count} months of sales, and the paper's method needs {_MIN_HISTORY_MONTHS}."
        )
    forecast_input = forecast_input.truncate_history(2 * TRAINING_MONTHS)
    covariates = np.concatenate([forecast_input.history.covariates, forecast_input.future_covariates])
    full_table = build_feature_table(forecast_input, covariates)
    covariate_names = _select_covariates(full_table)
    training_table = full_table.select_covariates(covariate_names)

    network_parameters, network_errors = _search_grid(training_table, fit_network, NETWORK_PARAMETER_GRID)
    tree_parameters, tree_errors = _search_grid(training_table, fit_trees, TREE_PARAMETER_GRID)
    networks = [fit_network(training_table, network_parameters, seed) for seed in range(_NETWORK_COUNT)]
    trees = fit_trees(training_table, tree_parameters)
    network_weights = _compute_inverse_error_weights(network_errors)
    network_fractions = network_weights / (network_weights + _compute_inverse_error_weights(tree_errors))

    def predict_with_networks(table: PaperFeatureTable) -> FloatArray:
        return np.mean([network(table.select_covariates(covariate_names)) for network in networks], axis=0)

    def predict_with_trees(table: PaperFeatureTable) -> FloatArray:
        return trees(table.select_covariates(covariate_names))

    def predict_with_ensemble(table: PaperFeatureTable) -> FloatArray:
        fractions = np.resize(network_fractions, forecast_input.horizon)
        forecast_mwh = fractions * predict_with_networks(table) + (1 - fractions) * predict_with_trees(table)
        return np.maximum(forecast_mwh, _MIN_FORECAST_RATIO * table.sales_mwh.min())

    ensemble_errors = network_fractions * network_errors + (1 - network_fractions) * tree_errors
    return _FittedEnsemble(
        forecast_input=forecast_input,
        covariates=covariates,
        predictors={"lstm": predict_with_networks, "xgboost": predict_with_trees, "ensemble": predict_with_ensemble},
        validation_rmse=float(np.sqrt(np.mean(np.square(ensemble_errors)))),
    )


def estimate_with_paper_ensemble(forecast_input: ForecastInput) -> SalesEstimate:
    """Fit the ensemble to `forecast_input`, and return the ensemble's estimate.

    The paper has no prediction intervals. `log_error_std` inflates the validation error, which grid search biases low.
    """
    forecast_input, covariates, predictors, validation_rmse = _fit_ensemble(forecast_input)
    history = forecast_input.history
    months = history.first_month + np.arange(len(covariates))

    def forecast_scenario(scenario_covariates: FloatArray) -> FloatArray:
        return predictors["ensemble"](build_feature_table(forecast_input, scenario_covariates))

    history_length = len(history.sales_mwh)
    forecast_mwh = forecast_scenario(covariates)
    hot_mwh = forecast_scenario(apply_analogue_weather(covariates, months, history_length, HOT_WEATHER_QUANTILE))
    cold_mwh = forecast_scenario(apply_analogue_weather(covariates, months, history_length, COLD_WEATHER_QUANTILE))
    error_std = validation_rmse
    if not forecast_input.is_ex_post:
        error_std = np.hypot(validation_rmse, np.log(hot_mwh / cold_mwh) / _SCENARIO_RANGE_STDS)
    return SalesEstimate(
        forecast_mwh=forecast_mwh,
        log_error_std=error_std * np.sqrt(_INITIAL_VARIANCE_FACTOR + np.arange(forecast_input.horizon) / 12),
        hot_mwh=hot_mwh,
        cold_mwh=cold_mwh,
        components_mwh=np.full((len(COMPONENT_COLUMNS), forecast_input.horizon), np.nan),
    )


def forecast_with_paper_models(forecast_input: ForecastInput) -> dict[str, FloatArray]:
    """Return the forecast in MWh of each model that the paper reports, by the model's name."""
    ensemble = _fit_ensemble(forecast_input)
    table = build_feature_table(ensemble.forecast_input, ensemble.covariates)
    forecasts_mwh = {name: predictor(table) for name, predictor in ensemble.predictors.items()}
    forecasts_mwh["regression 1"] = forecast_with_regression(table, with_weekdays=False)
    forecasts_mwh["regression 2"] = forecast_with_regression(table, with_weekdays=True)
    return forecasts_mwh
