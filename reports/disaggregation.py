"""Disaggregate a file, and write the result files and the report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ..api.disaggregation import Disaggregation
from ..processors.meter.settings import MeterSettings
from ..readers.rows import ReadOptions
from ..schemas.errors import wrap_write_errors


@dataclass(frozen=True)
class DisaggregationSummary:
    meter_count: int
    events: int
    """The number of events."""
    alert_count: int
    """The number of alerts that were raised."""
    counts: dict[str, int]
    """The number of input rows by status: used, duplicate, late or rejected."""
    notes: list[str]
    """The reader's diagnostic messages about the input file."""


def disaggregate(
    path: Path | str,
    out: Path | str,
    options: ReadOptions | None = None,
    settings: MeterSettings | None = None,
    model: Path | str | None = None,
    *,
    rules: Path | str | None = None,
    heat_pump_model: Path | str | None = None,
    daily_weather: Path | str | None = None,
    on_progress: Callable[[float], None] = lambda _fraction: None,
) -> DisaggregationSummary:
    """Write the events, runs, alerts, power, energy, rejected rows and report of `path` into the directory `out`."""
    disaggregation = Disaggregation(
        path,
        options or ReadOptions(),
        settings or MeterSettings(),
        model=Path(model) if model else None,
        heat_pump_model=Path(heat_pump_model) if heat_pump_model else None,
        rules=Path(rules) if rules else None,
        daily_weather=daily_weather,
    )
    # The writer imports numba, which `Disaggregation` has by now loaded while it read the file.
    from .pages.disaggregation import write_disaggregation_report
    from .writers.result_files import ResultFileWriter

    with _stage_output(Path(out)) as staging_directory:
        with TemporaryDirectory(dir=staging_directory) as spill_directory:
            writer = ResultFileWriter(staging_directory, Path(spill_directory), disaggregation.appliances)
            row_counts = disaggregation.process_input(writer.write_result, on_progress)
            writer.write_tables()
        diagnostics = disaggregation.diagnostics
        write_disaggregation_report(
            staging_directory, disaggregation.source.name, row_counts, diagnostics, disaggregation.timezone
        )
    return DisaggregationSummary(
        writer.meter_count, writer.event_count, writer.raised_alert_count, row_counts, diagnostics
    )


@contextmanager
def _stage_output(output_directory: Path) -> Iterator[Path]:
    """Yield a staging directory, and move its files into `output_directory` if the `with` block succeeds."""
    with wrap_write_errors("results", output_directory):
        output_directory.mkdir(exist_ok=True)
        with TemporaryDirectory(prefix=".draft-", dir=output_directory) as staging_directory:
            yield Path(staging_directory)
            for staged_path in Path(staging_directory).iterdir():
                staged_path.replace(output_directory / staged_path.name)
