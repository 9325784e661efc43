"""Classification metrics of a waveform model: the four that Teng et al. report, and confusion matrices."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.classifications import UNKNOWN_APPLIANCE
from .examples import LabelArray, WaveformExamples
from .features import FloatArray
from .model import WaveformModel

FUSED_OUTPUT = "fused"
"""The name of the output with the most probable class of the ensemble."""
SERVED_OUTPUT = "served"
"""The name of the output with the published label: the fused class, or `unknown` for a novel load."""
CLASS_METRIC_NAMES = ("accuracy", "precision", "recall", "F1")
F1_COLUMN = CLASS_METRIC_NAMES.index("F1")


class LoadPredictions(NamedTuple):
    true_labels: LabelArray
    predicted_labels: dict[str, LabelArray]
    """The labels by output name: one entry per ensemble member, then FUSED_OUTPUT and SERVED_OUTPUT."""


def predict_labels(model: WaveformModel, examples: WaveformExamples) -> LoadPredictions:
    """Return the labels that each output of `model` predicts for `examples`."""
    probabilities = model.predict_member_probabilities(examples.features, examples.cycles)
    probabilities[FUSED_OUTPUT] = model.fuse_probabilities(probabilities)
    classes = np.array(model.classes)
    labels = {
        output_name: classes[class_probabilities.argmax(axis=1)]
        for output_name, class_probabilities in probabilities.items()
    }
    labels[SERVED_OUTPUT] = np.where(model.is_unknown(examples.features), UNKNOWN_APPLIANCE, labels[FUSED_OUTPUT])
    return LoadPredictions(examples.labels, labels)


def concatenate_predictions(fold_predictions: Iterable[LoadPredictions]) -> LoadPredictions:
    folds = list(fold_predictions)
    return LoadPredictions(
        true_labels=np.concatenate([fold.true_labels for fold in folds]),
        predicted_labels={
            output_name: np.concatenate([fold.predicted_labels[output_name] for fold in folds])
            for output_name in folds[0].predicted_labels
        },
    )


def compute_confusion_matrix(
    true_labels: LabelArray, predicted_labels: LabelArray
) -> tuple[list[str], NDArray[np.int64]]:
    """Return the label of each column, and the counts by true label (rows) and predicted label (columns).

    Labels that occur only in `predicted_labels` are the last columns, and have no row.
    """
    row_labels = sorted(set(true_labels.tolist()))
    column_labels = row_labels + sorted(set(predicted_labels.tolist()).difference(row_labels))
    true_one_hot = true_labels[:, None] == row_labels
    predicted_one_hot = predicted_labels[:, None] == column_labels
    return column_labels, true_one_hot.T.astype(np.int64) @ predicted_one_hot


def compute_class_metrics(true_labels: LabelArray, predicted_labels: LabelArray) -> FloatArray:
    """Score `predicted_labels` against `true_labels` in percent, with shape (true classes, CLASS_METRIC_NAMES).

    The accuracy of a class is one-versus-rest, as in Teng et al.
    """
    _, confusion_matrix = compute_confusion_matrix(true_labels, predicted_labels)
    true_positives = confusion_matrix.diagonal()
    support = confusion_matrix.sum(axis=1)
    predicted_counts = confusion_matrix.sum(axis=0)[: len(confusion_matrix)]
    accuracy = 1 - (support + predicted_counts - 2 * true_positives) / len(true_labels)
    precision = true_positives / np.maximum(predicted_counts, 1)
    recall = true_positives / support
    f1 = 2 * true_positives / (support + predicted_counts)
    return 100 * np.column_stack([accuracy, precision, recall, f1])


def compute_macro_metrics(predictions: LoadPredictions, output_name: str) -> FloatArray:
    """Return the mean over classes of each metric of CLASS_METRIC_NAMES, in percent, for the output `output_name`."""
    return compute_class_metrics(predictions.true_labels, predictions.predicted_labels[output_name]).mean(axis=0)


def compute_macro_f1(predictions: LoadPredictions, output_name: str = SERVED_OUTPUT) -> float:
    """Return the mean over classes of the F1 score, in percent, for the output `output_name`."""
    metrics = compute_class_metrics(predictions.true_labels, predictions.predicted_labels[output_name])
    return float(metrics[:, F1_COLUMN].mean())


def compute_metrics_by_output(predictions: LoadPredictions) -> dict[str, FloatArray]:
    """Return the macro-averaged metrics of every output, by output name."""
    return {name: compute_macro_metrics(predictions, name) for name in predictions.predicted_labels}


def compute_metrics_by_class(predictions: LoadPredictions) -> dict[str, FloatArray]:
    """Return the metrics of SERVED_OUTPUT for every true class, by class name."""
    metrics = compute_class_metrics(predictions.true_labels, predictions.predicted_labels[SERVED_OUTPUT])
    return dict(zip(np.unique(predictions.true_labels).tolist(), metrics, strict=True))


def compute_unknown_rate(predictions: LoadPredictions) -> float:
    """Return the fraction of examples for which SERVED_OUTPUT is `unknown`."""
    return float(np.mean(predictions.predicted_labels[SERVED_OUTPUT] == UNKNOWN_APPLIANCE))
