"""Measure waveform accuracy: python -m benchmarks.waveforms [--write] [PART...]. `ship` trains the shipped model."""

from collections import Counter
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed

from wattsift.api.classification import process_recording
from wattsift.models.waveform.bundle import SHIPPED_BUNDLE_DIRECTORY, write_bundle
from wattsift.models.waveform.examples import WaveformExamples
from wattsift.models.waveform.features import FloatArray
from wattsift.models.waveform.metrics import (
    F1_COLUMN,
    FUSED_OUTPUT,
    SERVED_OUTPUT,
    LoadPredictions,
    compute_macro_f1,
    compute_macro_metrics,
    compute_metrics_by_class,
    compute_unknown_rate,
    concatenate_predictions,
    predict_labels,
)
from wattsift.models.waveform.model import WaveformModel
from wattsift.models.waveform.training.default import fit_default_model
from wattsift.models.waveform.training.recipe import Recipe
from wattsift.processors.waveform.recordings import Recording
from wattsift.processors.waveform.settings import WaveformSettings
from wattsift.reports.cross_validation import build_ablation_table, cross_validate
from wattsift.reports.load_scores import format_metrics_table
from wattsift.reports.pages.loads import write_scores_report
from wattsift.reports.writers.load_plots import write_load_plots
from wattsift.reports.writers.markdown import format_markdown_table
from wattsift.schemas.classifications import ApplianceClassification

from .harness import DOCS_DIRECTORY, run_data_benchmarks
from .mixed_streams import EventScores, mix_recordings
from .waveform_data import (
    load_hfhad_cycles,
    load_hfhad_examples,
    load_plaid_feature_examples,
    load_plaid_lab_examples,
    load_recorded_switchings,
)

_SEED_COUNT = 3
_PAPER_SPLIT_COUNT = 4
_DEFAULT_SPLIT_COUNT = 10
_STREAM_COUNT = 10
_RUNS_PER_STREAM = 100
_PUBLISHED_LSTM_METRICS = np.array([98.6, 94.0, 92.5, 92.2])
_MACRO_METRICS_TITLE = "Mean over classes, %"


def evaluate_holdout_houses(data_directory: Path) -> str:
    """Return, as Markdown, the default method's leave-one-house-out F1 on the PLAID data in `data_directory`."""
    examples = load_plaid_feature_examples(data_directory)
    seeds = range(_SEED_COUNT)
    seed_predictions = [cross_validate(examples, Recipe(seed=seed).fit, "houses") for seed in seeds]
    rows = [
        [output_name, *(f"{compute_macro_f1(predictions, output_name):.1f}" for predictions in seed_predictions)]
        for output_name in seed_predictions[0].predicted_labels
    ]
    table = format_markdown_table([["Macro F1, %", *(f"Seed {seed}" for seed in seeds)], *rows])
    all_predictions = concatenate_predictions(seed_predictions)
    unknown_rate = compute_unknown_rate(all_predictions)
    class_f1_text = ", ".join(
        f"{label.replace('_', ' ')} {metrics[F1_COLUMN]:.0f}"
        for label, metrics in compute_metrics_by_class(all_predictions).items()
    )
    return f"{table}\n\n`unknown` is the answer for {unknown_rate:.1%}. F1 by class: {class_f1_text}."


def evaluate_random_splits(data_directory: Path) -> str:
    """Return a Markdown table of `_PUBLISHED_LSTM_METRICS` and the metrics of each method on random PLAID splits.

    The methods are "paper" and "default", and the splits follow the paper's protocol.
    """
    examples = load_plaid_feature_examples(data_directory)
    paper_predictions = _predict_random_splits(examples, "paper", _PAPER_SPLIT_COUNT)
    default_predictions = _predict_random_splits(examples, "default", _DEFAULT_SPLIT_COUNT)
    default_metrics = compute_macro_metrics(default_predictions, SERVED_OUTPUT)
    metrics_by_name = {
        f"The paper's LSTM, {_PAPER_SPLIT_COUNT} splits": compute_macro_metrics(paper_predictions, "lstm"),
        "As published": _PUBLISHED_LSTM_METRICS,
        f"The default as served, {_DEFAULT_SPLIT_COUNT} splits": default_metrics,
    }
    return format_metrics_table(_MACRO_METRICS_TITLE, metrics_by_name)


def _predict_random_splits(examples: WaveformExamples, method: str, split_count: int) -> LoadPredictions:
    delayed_calls = (
        delayed(cross_validate)(examples, Recipe(method, seed).fit, "paper", seed) for seed in range(split_count)
    )
    return concatenate_predictions(Parallel(n_jobs=-1)(delayed_calls))


def evaluate_feature_ablation(data_directory: Path) -> str:
    return build_ablation_table(load_plaid_feature_examples(data_directory), "paper")


def evaluate_decision_fusion(data_directory: Path) -> str:
    """Return a Markdown table of the metrics of the paper's LSTM, CNN and fused output on the data in `data_directory`.

    The report and the plots of each data set are written to `build/<source_name>`.
    """
    metrics_by_name = {}
    for examples in (load_hfhad_examples(data_directory, use_median=True), load_plaid_lab_examples(data_directory)):
        predictions = cross_validate(examples, Recipe("paper").fit, "recordings")
        for output_name in ("lstm", "cnn", FUSED_OUTPUT):
            row_name = f"`{examples.source_name}`: {output_name}"
            metrics_by_name[row_name] = compute_macro_metrics(predictions, output_name)
        output_directory = DOCS_DIRECTORY.parent / "build" / examples.source_name
        write_load_plots(output_directory, examples)
        write_scores_report(output_directory, examples.source_name, predictions)
    return format_metrics_table(_MACRO_METRICS_TITLE, metrics_by_name)


def evaluate_streams(data_directory: Path) -> str:
    """Return a Markdown table of detection and classification scores on the recordings in `data_directory`.

    The inputs are recorded switching events, and streams that `mix_recordings` builds from single-load recordings.
    """
    shipped_model = WaveformModel()
    is_correct = [
        [classification.state for classification in _classify_events(recording, shipped_model)] == [expected_state]
        for recording, _, expected_state in load_recorded_switchings(data_directory)
    ]

    # Train on the recordings at even indices, and mix the streams from the recordings at odd indices.
    examples = load_hfhad_examples(data_directory)
    training_examples = examples.select_rows(slice(0, None, 2))
    test_cycles = load_hfhad_cycles(data_directory)[1::2]
    test_labels = examples.labels[1::2].tolist()
    model = WaveformModel(fit_default_model(training_examples))
    scores = EventScores()
    for seed in range(_STREAM_COUNT):
        rng = np.random.default_rng(1000 + seed)
        recording, true_events = mix_recordings(test_cycles, test_labels, _RUNS_PER_STREAM, rng)
        scores.add_stream(true_events, _classify_events(recording, model))

    unknown_rates = Parallel(n_jobs=-1)(
        delayed(_measure_unknown_rate)(label, training_examples, test_cycles, test_labels) for label in examples.classes
    )
    rate_by_label = dict(zip(examples.classes, unknown_rates, strict=True))
    lowest_rates_text = ", ".join(
        f"{label.replace('_', ' ')} {rate_by_label[label]:.0%}"
        for label in sorted(rate_by_label, key=rate_by_label.get)[:4]
    )
    rows = [
        ["Test", "Result"],
        [
            "Real recorded switchings that give one result, with the right direction",
            f"{sum(is_correct)} of {len(is_correct)}",
        ],
        [f"Mixed streams: F1 of {scores.true_count:,} switchings", f"{scores.detection_f1:.3f}"],
        ["Mixed streams: found switchings that are named right", f"{scores.label_accuracy:.3f}"],
        ["Mixed streams: `unknown` for a class that was trained on", f"{scores.unknown_rate:.1%}"],
        [
            "Mixed streams: `unknown` for a class left out",
            f"{np.mean(unknown_rates):.0%} (lowest: {lowest_rates_text})",
        ],
    ]
    return format_markdown_table(rows)


def _classify_events(recording: Recording, model: WaveformModel) -> list[ApplianceClassification]:
    classifications, _ = process_recording(recording, model, WaveformSettings())
    return classifications


def _measure_unknown_rate(
    holdout_label: str, training_examples: WaveformExamples, test_cycles: list[FloatArray], test_labels: list[str]
) -> float:
    """Train without the class `holdout_label`, and return the fraction of its detected events that are `unknown`."""
    model = WaveformModel(fit_default_model(training_examples.select_rows(training_examples.labels != holdout_label)))
    recording, true_events = mix_recordings(test_cycles, test_labels, 4 * _RUNS_PER_STREAM, np.random.default_rng(2000))
    holdout_events = [event for event in true_events if event.label == holdout_label]
    scores = EventScores()
    scores.add_stream(holdout_events, _classify_events(recording, model))
    return scores.unknown_rate


def evaluate_shipped_model_at_220_v(data_directory: Path) -> str:
    """Return a Markdown table of the shipped model's most frequent prediction for each 220 V class in `hfhad_c`."""
    examples = load_hfhad_examples(data_directory)
    model = WaveformModel()
    labels_with_cnn = predict_labels(model, examples).predicted_labels[SERVED_OUTPUT]
    labels_without_cnn = predict_labels(model, examples._replace(cycles=None)).predicted_labels[SERVED_OUTPUT]
    rows = [["Device", "Commonest answer", "Without the CNN"]]
    for label in examples.classes:
        is_in_class = examples.labels == label
        row = [label]
        for predicted_labels in (labels_with_cnn, labels_without_cnn):
            top_label, prediction_count = Counter(predicted_labels[is_in_class].tolist()).most_common(1)[0]
            row.append(f"{top_label}, {prediction_count / is_in_class.sum():.0%}")
        rows.append(row)
    return format_markdown_table(rows)


def train_shipped_model(data_directory: Path) -> None:
    examples = load_plaid_feature_examples(data_directory)
    bundle = fit_default_model(examples, cnn_examples=load_plaid_lab_examples(data_directory))
    write_bundle(SHIPPED_BUNDLE_DIRECTORY, bundle)


if __name__ == "__main__":
    run_data_benchmarks(
        __doc__,
        "waveform-accuracy.md",
        {
            "houses": evaluate_holdout_houses,
            "random_split": evaluate_random_splits,
            "ablation": evaluate_feature_ablation,
            "fusion": evaluate_decision_fusion,
            "streams": evaluate_streams,
            "abroad": evaluate_shipped_model_at_220_v,
        },
        {"ship": train_shipped_model},
    )
