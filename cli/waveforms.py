"""Commands for voltage and current waveforms."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..schemas.errors import WattsiftError, require_extra
from .options import BundleDirectoryOption, SeedOption
from .terminal import print_line, print_lines, show_progress_bar

if TYPE_CHECKING:
    from ..models.waveform.examples import WaveformExamples
    from ..readers.waveforms import WaveformOptions
    from ..streams.settings import Settings

LabelledDataArgument = Annotated[
    Path, typer.Argument(help="A PLAID directory, a directory with labels.csv, or a table of features.")
]
MethodOption = Annotated[Literal["default", "paper"], typer.Option(help="`paper` fuses an LSTM and a CNN.")]
EpochsOption = Annotated[int, typer.Option(min=1, help="The number of training epochs for `--method paper`.")]


def run_classify(
    file: Annotated[Path, typer.Argument(help="A CSV of samples, COMTRADE .cfg or .cff, or a table of features.")],
    out: Annotated[
        Path, typer.Option(help="A JSON Lines file, with a line per result. A report is written next to it.")
    ],
    waveform_options: "WaveformOptions",
    waveform_settings: "Settings",
    steady: Annotated[bool, typer.Option("--steady", help="Classify the last 20 cycles as one load.")] = False,
) -> None:
    """Classify the loads in a waveform, with no services."""
    from ..reports.classification import classify

    summary = classify(file, out, waveform_options, waveform_settings, waveform_settings.waveform_model, steady)
    print_lines(summary.diagnostics)
    appliance_counts = Counter(
        result["appliance"] if isinstance(result, dict) else result.appliance for result in summary.results
    )
    appliance_counts_text = "".join(
        f"; {result_count:,} {appliance}" for appliance, result_count in appliance_counts.most_common()
    )
    print_line(f"{len(summary.results):,} result(s) are in {out}{appliance_counts_text}")
    if summary.report_path:
        typer.echo(f"Open {summary.report_path} in a browser.")


def run_publish_waveform(
    file: Annotated[Path, typer.Argument(help="A CSV of samples, or COMTRADE .cfg or .cff.")],
    waveform_options: "WaveformOptions",
    settings: "Settings",
) -> None:
    """Send a recorded waveform to meter-samples."""
    from ..readers.waveforms import read_waveform
    from ..schemas.topics import Topic
    from ..streams.publish import publish_records

    recording, diagnostics = read_waveform(file, waveform_options)
    frames = recording.frames(waveform_options.exports)
    publish_records(settings, Topic.METER_SAMPLES, ((recording.meter_id.encode(), frame) for frame in frames))
    print_lines([*diagnostics, f"Published {len(frames):,} frame(s) of {recording.meter_id}."])


def run_train_waveform(
    labelled: LabelledDataArgument,
    out: BundleDirectoryOption,
    waveform_options: "WaveformOptions",
    method: MethodOption = "default",
    epochs: EpochsOption = 500,
    seed: SeedOption = 0,
) -> None:
    """Train a model that classifies loads from their waveforms."""
    with require_extra("train"):
        from ..models.waveform.training.recipe import Recipe
    from ..models.waveform.bundle import write_bundle

    training_options = Recipe(method, seed, epochs)
    with show_progress_bar("Training"):
        examples = _read_labelled_examples(labelled, waveform_options, training_options.median)
        bundle = training_options.fit(examples)
        write_bundle(out, bundle)
    member_names = ", ".join(member.name for member in bundle.manifest.members)
    print_line(f"Trained {member_names} on {', '.join(bundle.manifest.classes)}.")
    typer.echo(f"The model is in {out}. Use it with --set waveform_model={out}.")


def _read_labelled_examples(path: Path, options: "WaveformOptions", use_median: bool) -> "WaveformExamples":
    """Read the examples at `path`, and print the reader's diagnostics."""
    from ..readers.plaid import read_examples

    diagnostics: list[str] = []
    examples = read_examples(path, options, use_median, diagnostics)
    print_lines(diagnostics)
    return examples


def run_evaluate_waveform(
    labelled: LabelledDataArgument,
    waveform_options: "WaveformOptions",
    waveform_settings: "Settings",
    split: Annotated[
        Literal["houses", "recordings", "paper"] | None,
        typer.Option(help="Cross-validate a method with this split, instead of scoring a trained model."),
    ] = None,
    method: MethodOption = "default",
    epochs: EpochsOption = 500,
    seed: SeedOption = 0,
    ablation: Annotated[
        bool, typer.Option("--ablation", help="Also evaluate the LSTM on subsets of its features.")
    ] = False,
    out: Annotated[Path | None, typer.Option("--out", "--plots", help="A directory for report.html and plots.")] = None,
) -> None:
    """Score a waveform model, or a method, on labelled loads."""
    from ..models.waveform.model import WaveformModel
    from ..reports.load_scores import format_load_scores, predict

    caveats = []
    if split is None:
        if ablation or method != "default":
            raise WattsiftError("--method and --ablation train models, so they need --split.")
        model = WaveformModel(waveform_settings.waveform_model)
        examples = _read_labelled_examples(labelled, waveform_options, model.manifest.use_median)
        predictions = predict(model, examples)
        print_lines(format_load_scores(predictions))
        if any(examples.source_name in member.trained_on for member in model.manifest.members):
            caveats.append(
                f"The model was trained on {examples.source_name}. For accuracy on new houses, use --split houses."
            )
    else:
        with require_extra("train"):
            from ..models.waveform.training.recipe import Recipe
            from ..reports.cross_validation import build_ablation_table, cross_validate
        training_options = Recipe(method, seed, epochs)
        examples = _read_labelled_examples(labelled, waveform_options, training_options.median)
        predictions = cross_validate(examples, training_options.fit, split, seed)
        print_lines(format_load_scores(predictions))
        if ablation:
            typer.echo("\n" + build_ablation_table(examples, split, seed, epochs))
        if split != "houses":
            caveats.append(
                "The same device can be on both sides of this split, so this is not accuracy on new appliances."
            )
    print_lines(caveats)
    if out:
        from ..reports.pages.loads import write_scores_report
        from ..reports.writers.load_plots import write_load_plots

        report_path = write_scores_report(out, examples.source_name, predictions, caveats)
        plot_paths = write_load_plots(out, examples)
        typer.echo(f"Wrote {', '.join(map(str, [report_path, *plot_paths]))}.")
