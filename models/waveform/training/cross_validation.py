"""Cross-validate a training method on one set of examples."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal

import numpy as np
from joblib import Parallel, delayed
from sklearn.model_selection import LeaveOneGroupOut, StratifiedGroupKFold, train_test_split

from ....schemas.errors import WattsiftError
from ..bundle import WaveformBundle
from ..examples import WaveformExamples
from ..features import PQH_COLUMNS, FloatArray
from ..metrics import LoadPredictions, compute_macro_metrics, concatenate_predictions, predict_labels
from ..model import WaveformModel
from .paper import DEFAULT_EPOCH_COUNT, fit_paper_model, oversample_examples

SplitStrategy = Literal["houses", "recordings", "paper"]
FitFunction = Callable[[WaveformExamples], WaveformBundle]

_FOLD_COUNT = 5
_ABLATION_FEATURE_SETS = {"H": PQH_COLUMNS[2:], "P": PQH_COLUMNS[:1], "PQ": PQH_COLUMNS[:2], "PQH": PQH_COLUMNS}


def predict_out_of_fold(
    examples: WaveformExamples, fit_model: FitFunction, split: SplitStrategy, seed: int = 0
) -> LoadPredictions:
    """Train a model on each fold of `generate_folds` in parallel, and concatenate the models' test predictions."""
    folds = list(generate_folds(examples, split, seed))
    parallel_executor: Any = Parallel(n_jobs=-1 if len(folds) > 1 else 1)
    return concatenate_predictions(parallel_executor(delayed(_fit_and_predict)(fit_model, *fold) for fold in folds))


def _fit_and_predict(
    fit_model: FitFunction, training_examples: WaveformExamples, test_examples: WaveformExamples
) -> LoadPredictions:
    return predict_labels(WaveformModel(fit_model(training_examples)), test_examples)


def run_feature_ablation(
    examples: WaveformExamples, split: SplitStrategy, seed: int = 0, epochs: int = DEFAULT_EPOCH_COUNT
) -> dict[str, FloatArray]:
    """Cross-validate the paper's LSTM on the harmonics, on the powers, and on both.

    Return the macro-averaged metrics by the name of the feature set.
    """
    feature_examples = examples._replace(cycles=None)
    metrics_by_feature_set = {}
    for name, columns in _ABLATION_FEATURE_SETS.items():
        fit_model = partial(fit_paper_model, seed=seed, epochs=epochs, columns=columns)
        predictions = predict_out_of_fold(feature_examples, fit_model, split, seed)
        metrics_by_feature_set[name] = compute_macro_metrics(predictions, "lstm")
    return metrics_by_feature_set


def generate_folds(
    examples: WaveformExamples, split: SplitStrategy, seed: int
) -> Iterator[tuple[WaveformExamples, WaveformExamples]]:
    """Return the training examples and the test examples of each fold of the strategy `split`."""
    _, class_counts = np.unique(examples.labels, return_counts=True)
    if split == "houses":
        if len(set(examples.house_ids)) < 2:
            raise WattsiftError(
                f"{examples.source_name} has one house, so no house can be held out. Use --split recordings."
            )
        fold_indices: Any = LeaveOneGroupOut().split(examples.labels, groups=examples.house_ids)
    elif class_counts.max() < _FOLD_COUNT:
        raise WattsiftError(f"{examples.source_name} needs at least {_FOLD_COUNT} examples of a class to be split.")
    elif split == "paper":
        examples = oversample_examples(examples, seed)
        all_indices = np.arange(len(examples.labels))
        fold_indices = [
            train_test_split(all_indices, test_size=1 / _FOLD_COUNT, stratify=examples.labels, random_state=seed)
        ]
    else:
        splitter = StratifiedGroupKFold(_FOLD_COUNT, shuffle=True, random_state=seed)
        fold_indices = splitter.split(examples.labels, examples.labels, examples.recording_ids)
    return (
        (examples.select_rows(training_indices), examples.select_rows(test_indices))
        for training_indices, test_indices in fold_indices
    )
