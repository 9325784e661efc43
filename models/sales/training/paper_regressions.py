"""The paper's two multiple linear regressions."""

import numpy as np

from ..series import FloatArray
from .paper_features import TRAINING_MONTHS, PaperFeatureTable


def forecast_with_regression(table: PaperFeatureTable, with_weekdays: bool) -> FloatArray:
    """Regress the sales in `table` on GDP, temperature, calendar month and degree days. Return the forecast in MWh.

    `with_weekdays` adds the paper's equivalent weekdays. The paper counts a non-working day as a fraction of a weekday,
    which it derives from daily loads. Monthly tables have none, so the fraction is fitted: the number of weekdays and
    the number of all days each get a coefficient.
    """
    covariate_names = ["gdp", "mean_temp_c", "cdd", "hdd"]
    if with_weekdays:
        covariate_names += ["weekdays", "days"]
    features = table.select_covariates(
        [name for name in covariate_names if name in table.covariates]
    ).to_feature_matrix()
    design_matrix = np.column_stack([np.ones(len(features)), features])
    training_slice = slice(max(table.history_length - TRAINING_MONTHS, 0), table.history_length)
    coefficients = np.linalg.lstsq(design_matrix[training_slice], table.sales_mwh[training_slice])[0]
    return design_matrix[table.history_length :] @ coefficients
