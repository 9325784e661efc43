"""Disaggregate a file or a DataFrame with no services, through the processor that the worker runs."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from ..processors.meter.batch import DailyTemperature, MeterBatch
from ..processors.meter.file_rules.batching import build_meter_batch
from ..processors.meter.mode import FILE_MODE
from ..processors.meter.settings import MeterSettings
from ..readers.readings import stream_readings
from ..readers.rows import ReadingKind, ReadingUnit, ReadOptions
from ..readers.sales import TableOptions, read_weather
from ..readers.tabular.dates import DateOrder
from ..readers.tabular.numbers import DecimalMark
from ..readers.tabular.source import TableInput, to_table_source
from ..readers.tabular.timestamps import load_timezone
from ..schemas.alerts import Alert
from ..schemas.errors import WattsiftError
from ..schemas.events import ApplianceEvent
from ..schemas.regions import DEFAULT_REGION
from ..schemas.runs import ApplianceRun
from ..streams.settings import Settings
from .choices import resolve_choice
from .frames import records_to_frame
from .settings import resolve_settings

# Modules that import numba are loaded in `Disaggregation`, while the input is being read.
if TYPE_CHECKING:
    from ..processors.meter.result import MeterResult, RejectedInput


@dataclass(frozen=True, eq=False)
class DisaggregationResult:
    """The tables have the rows and columns of the files that `wattsift disaggregate` writes. Times are in UTC."""

    events: pl.DataFrame
    runs: pl.DataFrame
    power: pl.DataFrame
    energy: pl.DataFrame
    daily_energy: pl.DataFrame
    alerts: pl.DataFrame
    rejected: pl.DataFrame
    """The `line`, `reason` and `detail` of each late or rejected row. A DataFrame's first row is line 1."""
    counts: dict[str, int]
    """The number of rows that were used, duplicate, late and rejected."""
    diagnostics: list[str]
    """Messages about how the input was parsed."""


def disaggregate_readings(
    readings: TableInput,
    *,
    timezone: str | None = None,
    unit: ReadingUnit | None = None,
    kind: ReadingKind | None = None,
    columns: str | Sequence[str] = (),
    meter_column: str | None = None,
    date_order: DateOrder | None = None,
    decimal: DecimalMark | None = None,
    encoding: str | None = None,
    daily_weather: TableInput | None = None,
    model: Path | str | None = None,
    rules: Path | str | None = None,
    settings: Settings | None = None,
    **setting_overrides: Any,
) -> DisaggregationResult:
    """Find the appliances, energy and alerts in `readings`: a pandas or polars DataFrame, or a path.

    The keyword arguments are the flags of `wattsift disaggregate`, and any other one is a setting, as with `--set`.
    Environment variables and `wattsift.toml` apply only through `settings=load_settings()`.
    """
    settings = resolve_settings(settings, {"model": model, "rules": rules, **setting_overrides})
    options = ReadOptions(
        timezone=timezone,
        unit=resolve_choice("unit", unit, ReadingUnit),
        date_order=resolve_choice("date_order", date_order, DateOrder),
        decimal=resolve_choice("decimal", decimal, DecimalMark),
        columns=(columns,) if isinstance(columns, str) else tuple(columns),
        kind=resolve_choice("kind", kind, ReadingKind),
        meter_column=meter_column,
        encoding=encoding,
    )
    disaggregation = Disaggregation(
        readings, options, settings, settings.model, settings.heat_pump_model, settings.rules, daily_weather
    )
    from .energy_tables import to_long_table
    from .result_tables import ResultTables

    tables = ResultTables(disaggregation.appliances)
    events: list[ApplianceEvent] = []
    runs: list[ApplianceRun] = []
    alerts: list[Alert] = []
    rejections: list[RejectedInput] = []

    def collect_result(result: "MeterResult") -> None:
        tables.add_result(result)
        events.extend(result.events)
        runs.extend(result.runs)
        alerts.extend(result.alerts)
        rejections.extend(result.rejections)

    status_counts = disaggregation.process_input(collect_result)
    meter_ids = tables.meter_ids
    energy_tables = list(tables.iter_energy())

    def concatenate_energy(is_daily: bool) -> pl.DataFrame:
        return pl.concat(to_long_table(table, end_uses, meter_ids, is_daily) for end_uses, table in energy_tables)

    return DisaggregationResult(
        events=records_to_frame(events, ApplianceEvent),
        runs=records_to_frame(runs, ApplianceRun),
        power=tables.scan_power().collect(),
        energy=concatenate_energy(is_daily=False),
        daily_energy=concatenate_energy(is_daily=True),
        alerts=records_to_frame(alerts, Alert),
        rejected=to_rejection_table(rejections),
        counts=status_counts,
        diagnostics=disaggregation.diagnostics,
    )


class Disaggregation:
    """Disaggregates `readings` once. The constructor reads the input and loads the models, and raises their errors."""

    def __init__(
        self,
        readings: TableInput,
        options: ReadOptions,
        settings: MeterSettings,
        model: Path | None,
        heat_pump_model: Path | None,
        rules: Path | None,
        daily_weather: TableInput | None,
    ) -> None:
        self.source = to_table_source(readings)
        options = options.apply_default_timezone(settings.timezone)
        self.timezone = load_timezone(options.effective_timezone).key
        settings = settings.model_copy(update={"timezone": self.timezone})
        with ThreadPoolExecutor(max_workers=1) as executor:
            readings_future = executor.submit(stream_readings, self.source, options, settings)
            from ..processors.meter.processor import MeterProcessor
            from ..streams.model_loading import load_model_set

            model_set = load_model_set(model, heat_pump_model, rules)
            self._processor = MeterProcessor(model_set, settings, mode=FILE_MODE)
            self._processor.load_kernels()
        self._readings = readings_future.result()
        self.appliances = model_set.power_model.appliance_names
        self.diagnostics = self._readings.diagnostics
        if daily_weather is not None:
            self._load_weather(daily_weather, options)

    def process_input(
        self, on_result: Callable[["MeterResult"], None], on_progress: Callable[[float], None] = lambda _fraction: None
    ) -> dict[str, int]:
        """Pass each result to `on_result`, and return the row counts by status.

        Raise WattsiftError if rows were rejected and no row was used.
        """
        from .file_runner import run_to_end

        now_ms = round(time.time() * 1000)
        first_rejections: list[RejectedInput] = []

        def iter_batches() -> Iterator[MeterBatch]:
            for table, fraction_done in self._readings.chunks:
                yield build_meter_batch(table, now_ms)
                on_progress(fraction_done)

        def forward_result(result: "MeterResult") -> None:
            if result.rejections:
                first_rejections.append(min(result.rejections, key=attrgetter("offset")))
            on_result(result)

        run_to_end(self._processor, iter_batches(), forward_result)
        if not self._processor.counts["used"] and first_rejections:
            first_rejection = min(first_rejections, key=attrgetter("offset"))
            raise WattsiftError(
                f"{self.source}: no row can be used. Line {first_rejection.offset}: {first_rejection.detail}"
            )
        return dict(self._processor.counts)

    def _load_weather(self, daily_weather: TableInput, options: ReadOptions) -> None:
        table_options = TableOptions(options.date_order, options.decimal, DEFAULT_REGION, encoding=options.encoding)
        weather_records, diagnostics = read_weather(daily_weather, table_options)
        self.diagnostics.extend(diagnostics)
        for weather_record in weather_records:
            self._processor.set_daily_temperature(
                DailyTemperature(weather_record.region, weather_record.date, weather_record.mean_temp_c)
            )


def to_rejection_table(rejections: Sequence["RejectedInput"]) -> pl.DataFrame:
    """Return `rejections` as the table of `refused.csv`, sorted by line."""
    rows = sorted((rejection.offset, rejection.reason, rejection.detail) for rejection in rejections)
    return pl.DataFrame(rows, {"line": pl.Int64, "reason": pl.String, "detail": pl.String}, orient="row")
