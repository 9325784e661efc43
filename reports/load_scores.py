"""Evaluate a waveform model on labelled loads, and format its metrics as Markdown."""

from collections.abc import Mapping

from ..models.waveform.examples import WaveformExamples
from ..models.waveform.features import FloatArray
from ..models.waveform.metrics import (
    CLASS_METRIC_NAMES,
    SERVED_OUTPUT,
    LoadPredictions,
    compute_macro_f1,
    compute_metrics_by_class,
    compute_metrics_by_output,
    compute_unknown_rate,
    predict_labels,
)
from ..models.waveform.model import WaveformModel
from .writers.markdown import format_markdown_table


def predict(model: WaveformModel, examples: WaveformExamples) -> LoadPredictions:
    """Return the true labels of `examples`, and the labels that `model` and each of its members predict."""
    return predict_labels(model, examples)


def macro_f1(predictions: LoadPredictions, name: str = SERVED_OUTPUT) -> float:
    """Return the macro-averaged F1 score in percent. `name` is "served", "fused" or the name of an ensemble member."""
    return compute_macro_f1(predictions, name)


def format_metrics_table(title: str, metrics_by_name: Mapping[str, FloatArray]) -> str:
    """Return a Markdown table with a row per entry of `metrics_by_name`, and a column per CLASS_METRIC_NAMES entry."""
    rows = [[name, *(f"{value:.1f}" for value in metrics)] for name, metrics in metrics_by_name.items()]
    return format_markdown_table([[title, *CLASS_METRIC_NAMES], *rows])


def format_load_scores(predictions: LoadPredictions) -> str:
    """Return, as Markdown, the macro metrics of each output in `predictions`, and SERVED_OUTPUT's metrics by class."""
    return "\n\n".join(
        [
            format_metrics_table("Mean over classes, %", compute_metrics_by_output(predictions)),
            format_metrics_table("Served, by class, %", compute_metrics_by_class(predictions)),
            f"`unknown` for {compute_unknown_rate(predictions):.1%} of {len(predictions.true_labels):,} loads.",
        ]
    )
