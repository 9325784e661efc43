"""The command tree and the entry point. Each command imports its dependencies when it runs, to keep `--help` fast."""

import gc
import logging
import sys
from collections.abc import Callable, Mapping
from typing import Annotated

import typer

from ..schemas.errors import WattsiftError
from . import dashboard, files, heat_pumps, local, models, replay, sales, service, waveforms, webhook
from .options import inject_shared_options
from .terminal import print_lines

_GC_ALLOCATION_THRESHOLD = 50_000


def _create_command_group(help_text: str, commands: Mapping[str, Callable[..., None]]) -> typer.Typer:
    """Return a Typer application that has each function in `commands` as a subcommand, named by its key."""
    group = typer.Typer(
        help=help_text,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,  # Importing rich would double the run time of `--help`.
        pretty_exceptions_enable=False,  # These tracebacks print local variables, including readings and passwords.
    )
    for command_name, command in commands.items():
        group.command(command_name)(inject_shared_options(command))
    return group


app = _create_command_group(
    "Appliances, energy, alerts and sales forecasts from smart-meter data.\n\n"
    "Start with `wattsift demo`, or with `wattsift disaggregate readings.csv --out results`.",
    {
        "demo": local.run_demo_command,
        "local": local.run_local,
        "disaggregate": files.run_disaggregate,
        "classify": waveforms.run_classify,
        "forecast": sales.run_forecast,
        "worker": service.run_worker_command,
        "publish": service.run_publish,
        "publish-waveform": waveforms.run_publish_waveform,
        "tail": service.run_tail,
        "dashboard": dashboard.run_dashboard,
        "webhook": webhook.run_webhook_command,
        "replay": replay.run_replay,
        "compare": replay.run_compare,
        "inspect": service.run_inspect,
        "forget": service.run_forget,
        "doctor": service.run_doctor,
    },
)
app.add_typer(_create_command_group("Manage the Kafka topics.", {"create": service.run_create_topics}), name="topics")
app.add_typer(
    _create_command_group(
        "Train a model.",
        {
            "power": models.run_train_power,
            "waveform": waveforms.run_train_waveform,
            "heat-pump": heat_pumps.run_train_heat_pump,
        },
    ),
    name="train",
)
app.add_typer(
    _create_command_group(
        "Score a model on labelled data.",
        {
            "power": models.run_evaluate_power,
            "waveform": waveforms.run_evaluate_waveform,
            "sales": sales.run_evaluate_sales,
            "heat-pump": heat_pumps.run_evaluate_heat_pump,
        },
    ),
    name="evaluate",
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        typer.echo(version("wattsift"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    """Run the command in `sys.argv`. A `WattsiftError` is printed without a traceback, and the exit code is 1."""
    # The Kafka clients also raise every error that they log, so their log messages would be duplicates.
    for logger_name in ("kafka", "aiokafka"):
        logging.getLogger(logger_name).addHandler(logging.NullHandler())
    # With the default threshold, a fifth of a short run is spent on garbage collection during the imports.
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    try:
        app(prog_name="wattsift")
    except WattsiftError as error:
        print_lines(f"Error: {error}", to_stderr=True)
        sys.exit(1)
    finally:
        gc.freeze()  # This excludes the existing objects from the collection at interpreter shutdown.
