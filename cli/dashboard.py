"""The `dashboard` command."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ..schemas.errors import WattsiftError
from .local import exit_on_signal

if TYPE_CHECKING:
    from ..streams.settings import Settings


def run_dashboard(
    settings: "Settings",
    host: Annotated[
        str | None,
        typer.Option(
            help="The address to listen on. Default: 127.0.0.1. "
            "An address that is not loopback requires WATTSIFT_DASHBOARD_TOKEN."
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65_535, help="The port to listen on. Default: 8350. 0 selects a free port.")
    ] = None,
) -> None:
    """Serve a read-only live dashboard of the fleet, until Ctrl-C."""
    from ..reports.dashboard.server import serve_dashboard
    from ..streams.runtime.garbage_collection import reduce_gc_frequency
    from ..streams.runtime.json_logging import configure_json_logging

    if any("dashboard_token=" in argument.replace("-", "_") for argument in sys.argv):
        raise WattsiftError(
            "The command line is visible to other users. Generate a new token and set WATTSIFT_DASHBOARD_TOKEN instead."
        )
    configure_json_logging()
    overrides = {"dashboard_host": host, "dashboard_port": port}
    settings = settings.model_copy(update={name: value for name, value in overrides.items() if value is not None})
    with exit_on_signal(), reduce_gc_frequency(), serve_dashboard(settings) as server:
        typer.echo(f"The dashboard is at {server.url}  Ctrl-C stops.")
        server.wait()
