"""The commands `train heat-pump` and `evaluate heat-pump`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..schemas.errors import WattsiftError
from .options import BundleDirectoryOption, SeedOption
from .terminal import print_lines

if TYPE_CHECKING:
    from ..readers.rows import ReadOptions
    from ..reports.heat_pumps import HeatPumpSurvey

ReadingsArgument = Annotated[
    Path, typer.Argument(help="A table of meter_id, timestamp, and energy_kwh or mean power_w.")
]
LabelsOption = Annotated[Path, typer.Option(help="A table of meter_id and heat_pump (yes or no).")]


def run_train_heat_pump(
    readings: ReadingsArgument,
    labels: LabelsOption,
    out: BundleDirectoryOption,
    read_options: "ReadOptions",
    seed: SeedOption = 0,
) -> None:
    """Train a model that detects heat pumps in interval data."""
    from ..models.heat_pump.bundle import write_bundle
    from ..reports.heat_pumps import train

    survey = _read_and_describe_survey(readings, labels, read_options)
    write_bundle(out, train(survey, seed))
    typer.echo(f"The model is in {out}. Use it with --set heat_pump_model={out}.")


def run_evaluate_heat_pump(
    readings: ReadingsArgument,
    labels: LabelsOption,
    read_options: "ReadOptions",
    model: Annotated[Path | None, typer.Option(help="A heat pump model's directory. Default: the shipped one.")] = None,
    folds: Annotated[
        int | None, typer.Option(min=2, help="Cross-validate with this many folds of homes, instead of using a model.")
    ] = None,
    seed: SeedOption = 0,
) -> None:
    """Score a heat pump model, or the method, on surveyed homes."""
    from ..models.heat_pump.model import HeatPumpModel
    from ..reports.heat_pumps import format_heat_pump_scores, out_of_fold, predict

    if folds and model:
        raise WattsiftError("--folds trains its own models, so it can't be combined with --model.")
    if folds:
        survey = _read_and_describe_survey(readings, labels, read_options)
        probabilities = out_of_fold(survey, folds, seeds=[seed])[0, 0]
        typer.echo(format_heat_pump_scores(probabilities, survey.has_heat_pump))
        return

    trained_model = HeatPumpModel(model)
    survey = _read_and_describe_survey(readings, labels, read_options)
    probabilities = predict(survey.homes, trained_model.weights)
    typer.echo(format_heat_pump_scores(probabilities, survey.has_heat_pump))
    if survey.source in trained_model.manifest.trained_on:
        typer.echo(f"The model was trained on {survey.source}. For accuracy on new homes, use --folds 5.")


def _read_and_describe_survey(readings_path: Path, labels_path: Path, options: "ReadOptions") -> "HeatPumpSurvey":
    """Return the survey in `readings_path` and `labels_path`, and print its diagnostics and home counts."""
    from ..reports.heat_pumps import read_survey

    survey = read_survey(readings_path, labels_path, options)
    count_message = f"Read {len(survey.homes):,} home(s), {survey.has_heat_pump.sum():,} with a heat pump."
    print_lines([*survey.diagnostics, count_message])
    return survey
