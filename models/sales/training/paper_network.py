"""The paper's LSTM-FC network.

For each of the last three years, an LSTM reads the months that lead up to the target's calendar month. A fully
connected branch reads the target month's own features.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...training.seeding import use_torch_seed
from ..series import FloatArray, IntArray
from .paper_features import TRAINING_MONTHS, PaperFeatureTable, Predictor

_YEAR_LAGS = (3, 2, 1)
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 1e-4


class NetworkHyperparameters(NamedTuple):
    sequence_length: int
    hidden_size: int
    epoch_count: int


NETWORK_PARAMETER_GRID = [
    NetworkHyperparameters(sequence_length, hidden_size, epoch_count)
    for sequence_length in (2, 4)
    for hidden_size in (8, 32)
    for epoch_count in (60, 200)
]


class _LstmFc(nn.Module):
    def __init__(self, feature_count: int, hidden_size: int) -> None:
        super().__init__()
        self.year_lstms = nn.ModuleList(nn.LSTM(feature_count + 1, hidden_size, batch_first=True) for _ in _YEAR_LAGS)
        self.dense_branch = nn.Linear(feature_count + 12, hidden_size)
        self.head = nn.Linear((len(_YEAR_LAGS) + 1) * hidden_size, 1)

    def forward(self, sequences: Tensor, target_features: Tensor) -> Tensor:
        """Return the scaled sales of each target month.

        `sequences` has shape (months, year lags, sequence length, 1 + features), with the sales first.
        `target_features` has shape (months, features + 12), and ends with the one-hot calendar month.
        """
        final_states = [lstm(sequences[:, index])[0][:, -1] for index, lstm in enumerate(self.year_lstms)]
        return self.head(torch.cat([*final_states, self.dense_branch(target_features).relu()], dim=1))[:, 0]


def fit_network(training_table: PaperFeatureTable, parameters: NetworkHyperparameters, seed: int = 0) -> Predictor:
    """Train a network on the last TRAINING_MONTHS of `training_table`, and return its prediction function."""
    history_length = training_table.history_length
    first_index = max(history_length - TRAINING_MONTHS, min(12, history_length // 2))
    training_indices = np.arange(first_index, history_length)
    training_sales = training_table.scale_values(training_table.sales_mwh)
    with use_torch_seed(seed):
        network = _LstmFc(len(training_table.covariates) + 1, parameters.hidden_size)
        training_inputs = _build_inputs(training_table, training_sales, training_indices, parameters.sequence_length)
        targets = torch.tensor(training_sales[training_indices], dtype=torch.float32)
        optimizer = torch.optim.Adam(network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, parameters.epoch_count)
        for _ in range(parameters.epoch_count):
            optimizer.zero_grad()
            nn.functional.mse_loss(network(*training_inputs), targets).backward()
            optimizer.step()
            scheduler.step()

    @torch.no_grad()
    def predict_sales(table: PaperFeatureTable) -> FloatArray:
        scaled_sales = table.scale_values(table.sales_mwh)
        row_count = len(table.month_of_year)
        # The forecast is recursive: each year's sequences contain the forecast of the previous year.
        while len(scaled_sales) < row_count:
            row_indices = np.arange(len(scaled_sales), min(len(scaled_sales) + 12, row_count))
            inputs = _build_inputs(table, scaled_sales, row_indices, parameters.sequence_length)
            scaled_sales = np.concatenate([scaled_sales, network(*inputs).numpy()])
        return table.unscale_sales(scaled_sales[history_length:])

    return predict_sales


def _build_inputs(
    table: PaperFeatureTable, scaled_sales: FloatArray, target_indices: IntArray, sequence_length: int
) -> tuple[Tensor, Tensor]:
    """Return the arguments of `_LstmFc.forward` for the months at `target_indices` of `table`."""
    features = table.to_feature_matrix()
    lagged_indices = (
        target_indices[:, None, None] - 12 * np.array(_YEAR_LAGS)[:, None] + np.arange(1 - sequence_length, 1)
    )
    # A month before the start of the series is replaced by the same calendar month of the first year.
    lagged_indices = np.minimum(
        np.where(lagged_indices < 0, lagged_indices % 12, lagged_indices), len(scaled_sales) - 1
    )
    sequences = np.concatenate([scaled_sales[lagged_indices, None], features[lagged_indices]], axis=-1)
    one_hot_months = table.month_of_year[target_indices, None] == np.arange(12)
    target_features = np.column_stack([features[target_indices], one_hot_months])
    return torch.tensor(sequences, dtype=torch.float32), torch.tensor(target_features, dtype=torch.float32)
