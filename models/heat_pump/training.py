"""Fit and cross-validate one radial basis network per step: a logistic regression on kernels around k-means centres.

This module uses NumPy instead of scikit-learn, so that training needs no optional dependency.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from ...schemas.errors import WattsiftError
from ..interval.features import FEATURE_COUNT, FloatArray
from ..interval.summary import DAY_COUNT_INDEX, FEATURE_MEANS_OFFSET, SUMMARY_STEPS_S
from .bundle import HeatPumpManifest, RadialBasisNetwork
from .homes import HomeLoadHistory, predict_probabilities, summarise_home
from .model import MIN_DAY_COUNT

_MIN_HOMES_PER_CLASS = 5
_WINDOW_DAYS = 14
_WINDOWS_PER_HOME = 4
_CENTRE_COUNT = 64
_K_MEANS_ITERATIONS = 15
_NEWTON_ITERATIONS = 15
_STORED_DECIMALS = 4
_L2_PENALTY = 0.05
"""The loss is summed over homes, not averaged, so this regularises less as the number of homes grows."""


class HeatPumpExample(NamedTuple):
    """The training samples of one home, and its label."""

    features: FloatArray
    """The shape is (steps, samples, features). The first sample covers all days, and each other one 14 days."""
    has_heat_pump: bool


def build_example(home: HomeLoadHistory, has_heat_pump: bool) -> HeatPumpExample:
    """Return the samples of `home` that have at least MIN_DAY_COUNT usable days.

    The 14-day windows represent newly installed meters, and expose the model to the variation within one home.
    """
    last_start_index = max(len(home) - _WINDOW_DAYS, 0)
    window_starts = np.unique(np.linspace(0, last_start_index, _WINDOWS_PER_HOME).astype(int))
    histories = [home, *(home[start_index : start_index + _WINDOW_DAYS] for start_index in window_starts)]
    summaries = np.array(
        [[summarise_home(history, step_s) for history in histories] for step_s in SUMMARY_STEPS_S], np.float64
    )
    has_enough_days = (summaries[:, :, DAY_COUNT_INDEX] >= MIN_DAY_COUNT).all(axis=0)
    return HeatPumpExample(summaries[:, has_enough_days, FEATURE_MEANS_OFFSET:], has_heat_pump)


def build_examples(homes: Sequence[HomeLoadHistory], has_heat_pump: NDArray[np.bool_]) -> list[HeatPumpExample]:
    """Return `build_example` of each of `homes`, with its label from `has_heat_pump`."""
    return [build_example(home, label) for home, label in zip(homes, has_heat_pump.tolist(), strict=True)]


def fit_heat_pump_model(
    examples: Sequence[HeatPumpExample], trained_on: Sequence[str], seed: int = 0, kernel_width: float = 1
) -> HeatPumpManifest:
    """Fit a model on the non-empty `examples`. `trained_on` lists the names of the data sources.

    A larger `kernel_width` gives a smoother model, which generalises better to homes that are unlike the examples.
    """
    examples = [example for example in examples if example.features.size]
    _check_class_counts(examples, trained_on)
    sample_counts = np.array([example.features.shape[1] for example in examples])
    features_by_step = np.concatenate([example.features for example in examples], axis=1)
    labels = np.repeat([float(example.has_heat_pump) for example in examples], sample_counts)
    sample_weights = 1 / np.repeat(sample_counts, sample_counts)  # Each home has a total weight of 1.
    with threadpool_limits(1):
        networks = [
            _fit_network(step_s, features, labels, sample_weights, seed, kernel_width)
            for step_s, features in zip(SUMMARY_STEPS_S, features_by_step, strict=True)
        ]
    return HeatPumpManifest(trained_on=list(trained_on), networks=networks)


def cross_validate_predictions(
    homes: Sequence[HomeLoadHistory],
    has_heat_pump: NDArray[np.bool_],
    *,
    trained_on: Sequence[str],
    fold_count: int,
    seeds: Sequence[int],
    steps_s: Sequence[int],
) -> FloatArray:
    """Return the out-of-fold probabilities of stratified k-fold cross-validation, as (seeds, steps, homes).

    Each of `seeds` gives one assignment of folds. The test homes are resampled to each of `steps_s`.
    """
    examples = build_examples(homes, has_heat_pump)
    summaries_by_step = [[summarise_home(home, step_s) for home in homes] for step_s in steps_s]
    probabilities = np.empty((len(seeds), len(steps_s), len(homes)))
    for seed_index, seed in enumerate(seeds):
        shuffled_indices = np.random.default_rng(seed).permutation(len(homes))
        stratified_indices = shuffled_indices[np.argsort(has_heat_pump[shuffled_indices], kind="stable")]
        for fold_index in range(min(fold_count, len(homes))):
            test_indices = stratified_indices[fold_index::fold_count]
            train_examples = [examples[home_index] for home_index in np.setdiff1d(stratified_indices, test_indices)]
            weights = fit_heat_pump_model(train_examples, trained_on, seed).flatten_weights()
            for step_index, summaries in enumerate(summaries_by_step):
                test_summaries = [summaries[home_index] for home_index in test_indices]
                probabilities[seed_index, step_index, test_indices] = predict_probabilities(test_summaries, weights)
    return probabilities


def _check_class_counts(examples: Sequence[HeatPumpExample], trained_on: Sequence[str]) -> None:
    """Raise WattsiftError if either class has fewer than _MIN_HOMES_PER_CLASS `examples`."""
    positive_count = sum(example.has_heat_pump for example in examples)
    negative_count = len(examples) - positive_count
    if min(positive_count, negative_count) < _MIN_HOMES_PER_CLASS:
        raise WattsiftError(
            f"Training needs {_MIN_HOMES_PER_CLASS} homes with a heat pump and {_MIN_HOMES_PER_CLASS} without, each "
            f"with {MIN_DAY_COUNT} days of readings at most an hour apart. It has {positive_count} and "
            f"{negative_count} from {', '.join(trained_on)}, excluding any that are held out for evaluation."
        )


def _fit_network(
    step_s: int, features: FloatArray, labels: FloatArray, sample_weights: FloatArray, seed: int, kernel_width: float
) -> RadialBasisNetwork:
    """Fit the network for `step_s` on `features`, which has the shape (samples, FEATURE_COUNT)."""
    scales = 1 / (features.std(axis=0) + 1e-2) / np.sqrt(kernel_width * FEATURE_COUNT)
    scales = scales.round(_STORED_DECIMALS)
    points = features * scales
    centres = _fit_k_means(points, seed).round(_STORED_DECIMALS)
    # This is the Nystroem feature map, in whose coordinates the ridge penalty equals the kernel's norm.
    eigenvalues, eigenvectors = np.linalg.eigh(np.exp(-_compute_squared_distances(centres, centres)))
    whitening_matrix = eigenvectors / np.sqrt(eigenvalues.clip(0) + 1e-4)
    kernel_features = np.exp(-_compute_squared_distances(points, centres)) @ whitening_matrix
    intercept, *coefficients = _fit_logistic_regression(kernel_features, labels, sample_weights * kernel_width).tolist()
    return RadialBasisNetwork(
        step_s=step_s,
        bias=round(intercept, _STORED_DECIMALS),
        scales=scales.tolist(),
        gains=(whitening_matrix @ coefficients).round(_STORED_DECIMALS).tolist(),
        centres=centres.tolist(),
    )


def _compute_squared_distances(points: FloatArray, centres: FloatArray) -> FloatArray:
    """Return the squared Euclidean distances between `points` and `centres`, with shape (points, centres)."""
    return (points**2).sum(axis=1)[:, None] - 2 * points @ centres.T + (centres**2).sum(axis=1)


def _fit_k_means(points: FloatArray, seed: int) -> FloatArray:
    """Return up to _CENTRE_COUNT cluster centres of `points`, by Lloyd's algorithm."""
    centres = np.random.default_rng(seed).permutation(points)[:_CENTRE_COUNT]
    for _ in range(_K_MEANS_ITERATIONS):
        cluster_indices = _compute_squared_distances(points, centres).argmin(axis=1)
        for cluster_index in np.unique(cluster_indices):
            centres[cluster_index] = points[cluster_indices == cluster_index].mean(axis=0)
    return centres


def _fit_logistic_regression(features: FloatArray, labels: FloatArray, sample_weights: FloatArray) -> FloatArray:
    """Fit an L2-regularised logistic regression of `labels` on `features`, and return [intercept, *coefficients]."""
    design_matrix = np.column_stack([np.ones(len(features)), features])
    coefficients = np.zeros(design_matrix.shape[1])
    for _ in range(_NEWTON_ITERATIONS):
        probabilities = 0.5 + 0.5 * np.tanh(design_matrix @ coefficients / 2)
        weighted_variances = sample_weights * probabilities * (1 - probabilities)
        hessian = (design_matrix.T * weighted_variances) @ design_matrix + _L2_PENALTY * np.eye(len(coefficients))
        gradient = design_matrix.T @ (sample_weights * (probabilities - labels)) + _L2_PENALTY * coefficients
        coefficients -= np.linalg.solve(hessian, gradient)
    return coefficients
