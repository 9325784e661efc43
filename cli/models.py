"""The commands `train power` and `evaluate power`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ..schemas.errors import WattsiftError, require_extra, wrap_write_errors
from .options import BundleDirectoryOption, ReportDirectoryOption, SeedOption
from .terminal import print_line, print_lines, show_progress_bar

if TYPE_CHECKING:
    from ..models.power.ground_truth import ActivationRule
    from ..models.power.homes import LabelledHome
    from ..readers.rows import ReadOptions
    from ..streams.settings import Settings

HomesArgument = Annotated[
    list[Path],
    typer.Argument(
        help="A table per home, of timestamp, aggregate and watts per appliance; or REDD, UK-DALE or NILMTK data."
    ),
]

_MAX_RULE_VALUE_COUNT = 3
_RULE_VALUE_LIMIT = 1e9


def run_train_power(
    homes: HomesArgument,
    out: BundleDirectoryOption,
    read_options: "ReadOptions",
    appliance: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[:WATTS[:RUN_S[:PAUSE_S]]]", help="A column to train on, and its on thresholds."),
    ] = None,
    step_s: Annotated[int, typer.Option(min=1, max=60, help="The model's time step.")] = 30,
    updates: Annotated[int | None, typer.Option(min=20, help="Steps of gradient descent. Default: 6000.")] = None,
    seed: SeedOption = 0,
    start_from: Annotated[
        Path | None, typer.Option(help="Start from a model's weights: its directory, or `shipped`.")
    ] = None,
    method: Annotated[Literal["lstm", "paper"], typer.Option(help="`paper` is the packed-state LSTM.")] = "lstm",
    window: Annotated[int, typer.Option(min=2, max=120, help="Input steps of the paper's LSTM.")] = 6,
    rounding: Annotated[
        Literal["nearest", "up", "down"], typer.Option(help="How the paper's output is rounded to a state.")
    ] = "nearest",
) -> None:
    """Train an appliance model on submetered homes."""
    from ..models.power.bundle import SHIPPED_BUNDLE_DIRECTORY, read_bundle

    with require_extra("train"):
        from ..reports.training import DEFAULT_UPDATE_COUNT, Recipe, train_power
    training_options = Recipe(
        appliances=dict(map(_parse_appliance_option, appliance or [])),
        step_s=step_s,
        updates=updates or DEFAULT_UPDATE_COUNT,
        seed=seed,
        start_from=SHIPPED_BUNDLE_DIRECTORY if start_from == Path("shipped") else start_from,
        method=method,
        window=window,
        rounding=rounding,
    )
    labelled_homes = _read_labelled_homes(homes, None, read_options)
    with show_progress_bar("Training", training_options.updates) as update_progress:
        train_power(
            labelled_homes,
            out,
            training_options,
            lambda loss: update_progress(advance=1, description=f"Loss {loss:.3f}"),
        )

    trained_rules = {config.name: config.rule for config in read_bundle(out).manifest.appliances}
    for name, rule in trained_rules.items():
        typer.echo(f"{name}: on from {rule.on_from_w:g} W, for {rule.shortest_run_s:g} s or more")
    column_names = {name for home in labelled_homes for name in home.appliances_w}
    unused_columns = sorted(column_names - trained_rules.keys())
    if unused_columns:
        print_line(f"Not trained, unless selected with --appliance: {', '.join(unused_columns)}")
    typer.echo(f"The model is in {out}. Use it with --model {out}.")


def run_evaluate_power(
    homes: HomesArgument,
    read_options: "ReadOptions",
    power_settings: "Settings",
    rows: Annotated[int | None, typer.Option(min=1, help="Score only the first rows of each home.")] = None,
    step_s: Annotated[int | None, typer.Option(min=1, max=60, help="Resample to this. Default: the model's.")] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png or .svg file for accuracy against delay.")] = None,
    out: ReportDirectoryOption = None,
) -> None:
    """Score a model on submetered homes, pooled."""
    from ..models.power.bundle import SHIPPED_BUNDLE_DIRECTORY, read_bundle
    from ..models.power.metrics import pool_appliance_metrics
    from ..models.power.model import PowerModel
    from ..reports.evaluation import evaluate_power
    from ..reports.writers.accuracy_table import format_accuracy_table, plot_accuracy_against_delay

    bundle = read_bundle(power_settings.model or SHIPPED_BUNDLE_DIRECTORY)
    model = PowerModel(bundle)
    labelled_homes = _read_labelled_homes(homes, rows, read_options)
    scores_by_home = [evaluate_power(home, model, step_s) for home in labelled_homes]
    if not any(scores_by_home):
        raise WattsiftError(
            f"No home has a column for any of the model's appliances: {', '.join(model.appliance_names)}."
        )
    print_lines(format_accuracy_table(pool_appliance_metrics(scores_by_home)))

    home_names = [home.name for home in labelled_homes]
    training_home_names = [name for name in home_names if name in model.manifest.trained_on]
    diagnostics = []
    if training_home_names:
        home_names_text = ", ".join(training_home_names)
        warning = f"The model was trained on {home_names_text}, so this is not its accuracy on unseen homes."
        print_line(warning)
        diagnostics.append(warning)
    if out:
        from ..reports.pages.power import write_accuracy_report

        report_path = write_accuracy_report(out, list(zip(home_names, scores_by_home, strict=True)), diagnostics)
        typer.echo(f"Wrote {report_path}.")
    if plot:
        with wrap_write_errors("plot", plot, ValueError):  # matplotlib raises ValueError for an unsupported suffix.
            plot_accuracy_against_delay(labelled_homes, bundle, step_s, plot)


def _read_labelled_homes(paths: list[Path], max_rows: int | None, options: "ReadOptions") -> "list[LabelledHome]":
    """Return the first `max_rows` rows of every home in `paths`, and print the reader's diagnostics."""
    from ..readers.homes import read_homes

    diagnostics: list[str] = []
    homes = [home for path in paths for home in read_homes(path, max_rows, options, diagnostics)]
    print_lines(diagnostics)
    return homes


def _parse_appliance_option(text: str) -> "tuple[str, ActivationRule | None]":
    """Parse `text` as `NAME[:WATTS[:RUN_S[:PAUSE_S]]]` into a column name and a rule, or None for `NAME` alone."""
    from ..models.power.ground_truth import ActivationRule
    from ..readers.tabular.table import normalize_header

    error_message = f"--appliance {text} should look like heat_pump, heat_pump:300 or heat_pump:300:120:60."
    raw_name, *threshold_texts = text.split(":")
    name = normalize_header(raw_name)
    try:
        thresholds = [float(threshold_text) for threshold_text in threshold_texts]
    except ValueError as error:
        raise WattsiftError(error_message) from error
    if (
        not name
        or len(thresholds) > _MAX_RULE_VALUE_COUNT
        or not all(0 <= threshold < _RULE_VALUE_LIMIT for threshold in thresholds)
    ):
        raise WattsiftError(error_message)
    return name, ActivationRule(*thresholds) if thresholds else None
