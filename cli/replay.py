"""The commands `replay` and `compare`."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from ..schemas.errors import WattsiftError
from .options import ReportDirectoryOption
from .terminal import print_lines, show_progress_bar

if TYPE_CHECKING:
    from ..readers.rows import ReadOptions
    from ..streams.settings import Settings


def run_replay(
    out: Annotated[Path, typer.Option(help="The directory for a .jsonl file per topic. Pass it again to resume.")],
    settings: "Settings",
    start: Annotated[str | None, typer.Option("--from", help="The first date or time, in event time.")] = None,
    end: Annotated[str | None, typer.Option("--to", help="The first date or time that is excluded.")] = None,
    warm_up_h: Annotated[float, typer.Option(min=0, max=1e5, help="Hours of input to read before --from.")] = 72,
    partition: Annotated[list[int] | None, typer.Option(min=0, help="Only this partition. Repeat it for more.")] = None,
    processes: Annotated[
        int | None, typer.Option(min=1, help="Default: one per core, or fewer if there is less work.")
    ] = None,
    into_prefix: Annotated[str | None, typer.Option(help="Also publish to new topics with this prefix.")] = None,
) -> None:
    """Backtest a model, rules or settings on the topics.

    Live output and state are not modified. `wattsift compare` shows how two replays differ.
    """
    from ..streams.replay.plan import Request
    from ..streams.replay.run import replay

    start_time = _parse_time(start, settings.timezone) if start else None
    end_time = _parse_time(end, settings.timezone) if end else None
    partitions = tuple(sorted(set(partition or ())))
    request = Request(start_time, end_time, warm_up_h * 3600, partitions, into_prefix)
    with show_progress_bar("Replaying") as update_progress:
        plan = replay(
            settings,
            out,
            request,
            processes,
            lambda processed_count, total_count: update_progress(completed=processed_count, total=total_count),
        )
    print_lines(plan.diagnostics)
    offset_count = sum(offset_range.end - offset_range.start for offset_range in plan.partition_ranges)
    typer.echo(f"Read {offset_count:,} offsets of {len(plan.partition_ranges)} partition(s).")
    for topic, record_count in (plan.counts or {}).items():
        output_path = out / f"{topic}.jsonl"
        topic_suffix = f"  and {into_prefix}{topic}" if into_prefix else ""
        typer.echo(f"{record_count:>12,}  {output_path}{topic_suffix}")


def run_compare(
    first: Annotated[Path, typer.Argument(help="The output directory of replay or disaggregate.")],
    second: Annotated[Path, typer.Argument(help="Another output directory, from the same readings.")],
    read_options: "ReadOptions",
    labels: Annotated[
        list[Path] | None, typer.Option(help="A submetered home's file, named after its meter id. Repeat it for more.")
    ] = None,
    out: ReportDirectoryOption = None,
) -> None:
    """Show how two replays or result directories differ."""
    from ..readers.homes import read_home
    from ..reports.comparison import compare, compare_alerts, format_comparison_table, read_results

    diagnostics: list[str] = []
    homes = [replace(read_home(path, None, read_options, diagnostics), name=path.stem) for path in labels or ()]
    print_lines(diagnostics)
    first_results = read_results(first)
    second_results = read_results(second)
    appliance_table = compare(first_results, second_results, homes)
    alert_table = compare_alerts(first_results, second_results)
    appliance_text = (
        format_comparison_table(appliance_table) if appliance_table.height else "Neither result has any event."
    )
    alert_text = format_comparison_table(alert_table) if alert_table.height else "Neither result has any alert."
    print_lines(f"{appliance_text}\n\n{alert_text}")
    if out:
        from ..reports.pages.power import write_comparison_report

        report_path = write_comparison_report(out, (str(first), str(second)), appliance_table, alert_table)
        typer.echo(f"Wrote {report_path}.")


def _parse_time(text: str, default_timezone: str) -> datetime:
    """Parse the ISO 8601 date or time `text`, and return it in UTC. Without an offset, it is in `default_timezone`."""
    try:
        parsed_time = datetime.fromisoformat(text)
    except ValueError as error:
        raise WattsiftError(f"{text!r} should look like 2026-03-04 or 2026-03-04T07:15:30Z.") from error
    return parsed_time.replace(tzinfo=parsed_time.tzinfo or ZoneInfo(default_timezone)).astimezone(UTC)
