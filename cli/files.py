"""The `disaggregate` command, which processes a file without Kafka or Redis."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .terminal import print_lines, show_progress_fraction

if TYPE_CHECKING:
    from ..readers.rows import ReadOptions
    from ..streams.settings import Settings


def run_disaggregate(
    file: Annotated[
        Path, typer.Argument(help="A table of meter_id, timestamp, and power_w or energy_kwh; or a meter's own export.")
    ],
    out: Annotated[Path, typer.Option(help="The output directory for the events, runs, alerts, power and energy.")],
    read_options: "ReadOptions",
    power_settings: "Settings",
    daily_weather: Annotated[Path | None, typer.Option(help="A table of date and mean_temp_c, for heating.")] = None,
) -> None:
    """Detect the appliances in a file of readings, without Kafka or Redis."""
    from ..reports.disaggregation import disaggregate

    with show_progress_fraction("Disaggregating", "Reading; the first run also compiles for a minute") as on_progress:
        summary = disaggregate(
            file,
            out,
            read_options,
            power_settings,
            power_settings.model,
            rules=power_settings.rules,
            heat_pump_model=power_settings.heat_pump_model,
            daily_weather=daily_weather,
            on_progress=on_progress,
        )
    print_lines(summary.notes)
    outcome_counts_text = ", ".join(
        f"{reading_count:,} {reading_outcome}" for reading_outcome, reading_count in summary.counts.items()
    )
    typer.echo(f"Readings: {outcome_counts_text}.")
    if summary.counts["late"] or summary.counts["rejected"]:
        typer.echo(f"{out / 'refused.csv'} lists the late and rejected lines.")
    typer.echo(f"{summary.meter_count:,} meter(s), {summary.events:,} events and {summary.alert_count:,} alerts.")
    typer.echo(f"Open {out / 'report.html'}")
