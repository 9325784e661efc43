"""Cross-validate a waveform training method, and format a feature ablation. This module requires the `train` extra."""

from ..models.waveform.examples import WaveformExamples
from ..models.waveform.metrics import LoadPredictions
from ..models.waveform.training.cross_validation import (
    FitFunction,
    SplitStrategy,
    predict_out_of_fold,
    run_feature_ablation,
)
from ..models.waveform.training.paper import DEFAULT_EPOCH_COUNT
from .load_scores import format_metrics_table


def cross_validate(
    examples: WaveformExamples, fit: FitFunction, split: SplitStrategy, seed: int = 0
) -> LoadPredictions:
    """Train a model with `fit` on each fold of `examples`, and return the concatenated test predictions.

    The `split` "houses" holds out one house at a time, and "recordings" makes five folds. "paper" applies SMOTE and
    then makes one random 4:1 split, so the same device and interpolations of its records are on both sides.
    """
    return predict_out_of_fold(examples, fit, split, seed)


def build_ablation_table(
    examples: WaveformExamples, split: SplitStrategy, seed: int = 0, epochs: int = DEFAULT_EPOCH_COUNT
) -> str:
    """Cross-validate the paper's LSTM on each feature subset of `examples`, and return a Markdown table of metrics."""
    return format_metrics_table("LSTM's inputs, %", run_feature_ablation(examples, split, seed, epochs))
