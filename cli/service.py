"""The commands that use Kafka and Redis. Each imports its implementation when it runs, so that `--help` is fast."""

import sys
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..schemas.errors import WattsiftError
from .terminal import print_line, print_lines, show_progress_fraction

if TYPE_CHECKING:
    from ..readers.rows import ReadOptions
    from ..readers.sales import TableOptions
    from ..streams.settings import Settings

_DEFAULT_TAIL_OFFSET_COUNT = 20
_MAX_REPORTED_LINE_NUMBERS = 10


def run_worker_command(settings: "Settings") -> None:
    """Run the Faust worker. Start more workers to scale out."""
    from ..streams.runtime.json_logging import configure_json_logging
    from ..streams.worker import run_worker

    configure_json_logging()
    run_worker(settings)


def run_create_topics(
    settings: "Settings",
    partitions: Annotated[
        int | None, typer.Option(min=1, help="The partition count. Default: that of the input topic, or 8.")
    ] = None,
    replication: Annotated[
        int | None, typer.Option(min=1, help="The replication factor. Default: 3, or the broker count if lower.")
    ] = None,
    repartition: Annotated[
        bool, typer.Option("--repartition", help="Increase the partition count, which resets every meter's state.")
    ] = False,
) -> None:
    """Create the missing topics, and validate the existing ones."""
    from ..streams.topics import create_topics

    created_names = create_topics(settings, partitions, replication, repartition)
    typer.echo(f"Created {', '.join(created_names)}." if created_names else "All topics are in order.")


def run_publish(
    file: Annotated[Path, typer.Argument(help="A file of readings, monthly sales, daily weather or GDP.")],
    read_options: "ReadOptions",
    table_options: "TableOptions",
    settings: "Settings",
    pack: Annotated[int, typer.Option(min=1, max=10_000, help="The maximum number of readings per record.")] = 1,
) -> None:
    """Publish a file to the topic that matches its columns."""
    from ..readers.sales import detect_table_reader
    from ..streams.publish import publish_region_records

    read_region_table = detect_table_reader(file, table_options.encoding)
    if read_region_table:
        records, diagnostics = read_region_table(file, table_options)
        topic = publish_region_records(settings, records)
        print_lines([*diagnostics, f"Published {len(records):,} records to {settings.get_topic_name(topic)}."])
    else:
        _publish_readings_file(file, read_options, settings, table_options.region, pack)


def _publish_readings_file(
    path: Path, read_options: "ReadOptions", settings: "Settings", default_region: str | None, pack: int
) -> None:
    """Publish the readings at `path` in chunks, and print a summary. `default_region` fills null regions."""
    import polars as pl

    from ..readers.readings import stream_readings
    from ..streams.publish import publish_readings

    row_count = 0
    skipped_line_numbers = pl.Series(dtype=pl.Int64)
    with show_progress_fraction("Publishing") as on_progress:
        readings = stream_readings(path, read_options, settings)
        for table, progress_fraction in readings.chunks:
            table = table.with_columns(region=pl.coalesce("region", pl.lit(default_region, pl.String)))
            skipped_line_numbers.append(publish_readings(settings, table, pack)["line"])
            row_count += table.height
            on_progress(progress_fraction)
    print_lines([*readings.diagnostics, f"Published {row_count - len(skipped_line_numbers):,} readings."])
    if len(skipped_line_numbers):
        line_numbers_text = ", ".join(map(str, skipped_line_numbers.sort().head(_MAX_REPORTED_LINE_NUMBERS)))
        typer.echo(
            f"{len(skipped_line_numbers):,} row(s) had no readable meter, time or value, "
            f"first on line {line_numbers_text}."
        )


def run_tail(
    topic: Annotated[str, typer.Argument(help="A topic, such as appliance-events or dead-letters.")],
    settings: "Settings",
    from_beginning: Annotated[
        bool, typer.Option("--from-beginning", help="Print all records, not only the latest.")
    ] = False,
    follow: Annotated[bool, typer.Option(help="Wait for new records.")] = True,
    meter: Annotated[str | None, typer.Option(help="Print only this meter's records.")] = None,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many records.")] = None,
) -> None:
    """Print a topic's committed records, one per line."""
    from ..streams.tail import find_topic, tail

    last_offset_count = None if from_beginning else _DEFAULT_TAIL_OFFSET_COUNT
    record_values = tail(settings, find_topic(settings, topic), last=last_offset_count, follow=follow, meter_id=meter)
    if follow and sys.stderr.isatty():
        typer.echo("Records are printed as they arrive. Ctrl-C stops.", err=True)
    with suppress(KeyboardInterrupt):
        for record_value in islice(record_values, count):
            print_line(record_value.decode(errors="replace"))


def run_inspect(meter: Annotated[str, typer.Argument(help="The meter's id.")], settings: "Settings") -> None:
    """Show a meter's state, as of the last checkpoint."""
    import msgspec

    from ..streams.meters import inspect_meter

    typer.echo(msgspec.json.format(msgspec.json.encode(inspect_meter(settings, meter))))


def run_forget(
    meter: Annotated[str, typer.Argument(help="The meter's id.")],
    settings: "Settings",
    wait_s: Annotated[float, typer.Option(min=1, help="How long to wait for the workers.")] = 30,
) -> None:
    """Erase a meter's state."""
    from ..streams.meters import forget_meter

    if not forget_meter(settings, meter, wait_s):
        raise WattsiftError("The request is queued, but not processed yet. Start a worker, or let it catch up.")
    typer.echo("The meter's state is erased. Its records stay in the topics until retention removes them.")


def run_doctor(settings: "Settings") -> None:
    """Check the configuration, and report how to fix each problem."""
    from ..streams.doctor import diagnose

    findings = diagnose(settings)
    for subject, level, text in findings:
        typer.echo(f"{level:<8} {subject:<7} {text}")
    if any(finding.level == "problem" for finding in findings):
        raise typer.Exit(1)
