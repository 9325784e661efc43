"""The paper's XGBoost model on the target month's features, with higher sample weights for recent years."""

from itertools import product
from typing import NamedTuple

import numpy as np
import xgboost

from ..series import FloatArray
from .paper_features import TRAINING_MONTHS, PaperFeatureTable, Predictor

_FIXED_PARAMETERS = {"eta": 0.1, "nthread": 1, "seed": 0, "tree_method": "exact"}


class TreeHyperparameters(NamedTuple):
    max_depth: int = 3
    min_child_weight: int = 1
    subsample: float = 0.8
    n_estimators: int = 100


TREE_PARAMETER_GRID = [TreeHyperparameters(*values) for values in product((2, 3, 5), (1, 3), (0.7, 1.0), (100, 300))]


def fit_trees(training_table: PaperFeatureTable, parameters: TreeHyperparameters) -> Predictor:
    """Train a booster on the last TRAINING_MONTHS of `training_table`, and return its prediction function."""
    history_length = training_table.history_length
    training_indices = np.arange(max(history_length - TRAINING_MONTHS, 0), history_length)
    ages_in_years = (history_length - 1 - training_indices) // 12
    training_data = xgboost.DMatrix(
        training_table.to_feature_matrix()[training_indices],
        label=training_table.scale_values(training_table.sales_mwh)[training_indices],
        weight=TRAINING_MONTHS // 12 - ages_in_years,
        nthread=1,
    )
    booster_parameters = parameters._asdict() | _FIXED_PARAMETERS
    del booster_parameters["n_estimators"]
    booster = xgboost.train(booster_parameters, training_data, num_boost_round=parameters.n_estimators)

    def predict_sales(table: PaperFeatureTable) -> FloatArray:
        scaled_sales = booster.inplace_predict(table.to_feature_matrix()[history_length:])
        return table.unscale_sales(np.asarray(scaled_sales, np.float64))

    return predict_sales
