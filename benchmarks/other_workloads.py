"""The scaling workloads for forecasts, waveforms and the dashboard.

Each `measure_*` function simulates an input of the given size, and returns the CPU seconds for processing it.
"""

import json
import time
from collections.abc import Callable, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple
from urllib.request import urlopen

import msgspec
import numpy as np
import polars as pl

from wattsift.models.sales.simulation import simulate_sales
from wattsift.models.waveform.simulation import simulate_samples, simulate_switching_runs
from wattsift.processors.core.dead_letters import InputPartition
from wattsift.processors.core.processor import RecordBatch, SnapshotTarget, encode_keyed_records
from wattsift.processors.sales.processor import SalesProcessor
from wattsift.processors.sales.region_update import compute_region_update
from wattsift.processors.sales.settings import SalesSettings
from wattsift.reports.forecasting import forecast
from wattsift.schemas.alerts import Alert
from wattsift.schemas.sales import BilledSales, DailyWeather
from wattsift.schemas.sales_agent_input import SalesAgentInput
from wattsift.schemas.times import DAY_MS, from_epoch_ms
from wattsift.schemas.topics import Topic
from wattsift.streams.publish import publish_records
from wattsift.streams.runtime.garbage_collection import reduce_gc_frequency

from .harness import SAMPLE_RATE_HZ, START_MS, BenchmarkEnvironment, measure_backlog, time_command

_FIRST_SALES_YEAR = 2016
_SALES_YEAR_COUNT = 10
_RECORDS_PER_BATCH = 5000
_DASHBOARD_REFRESH_COUNT = 10
_WAVEFORM_METER_COUNT = 32


class ScalingWorkload(NamedTuple):
    name: str
    size_unit: str
    baseline_size: int
    measure_cpu_seconds: Callable[[BenchmarkEnvironment, int], float]


def _simulate_billed_sales(region_count: int) -> list[BilledSales]:
    billed_sales = []
    for region_index in range(region_count):
        billed_sales += simulate_sales(
            f"r{region_index}", _FIRST_SALES_YEAR * 12, _SALES_YEAR_COUNT * 12, seed=region_index
        )
    return billed_sales


def _write_sales_csv(region_count: int, directory: Path) -> Path:
    path = directory / "sales.csv"
    pl.DataFrame(msgspec.to_builtins(_simulate_billed_sales(region_count))).write_csv(path)
    return path


def measure_forecast_command(environment: BenchmarkEnvironment, region_count: int) -> float:
    sales_path = _write_sales_csv(region_count, environment.directory)
    return time_command("forecast", sales_path, "--out", environment.directory / "forecast.csv").cpu_s


def measure_forecast_call(environment: BenchmarkEnvironment, region_count: int) -> float:
    sales_path = _write_sales_csv(region_count, environment.directory)
    start_cpu_s = time.process_time()
    assert len(forecast(sales_path).regions) == region_count
    return time.process_time() - start_cpu_s


def _encode_region_inputs(region_count: int) -> list[bytes]:
    """Return JSON `SalesAgentInput` values for `region_count` regions: billed sales, then one year of daily weather."""
    last_year_start = date(_FIRST_SALES_YEAR + _SALES_YEAR_COUNT - 1, 1, 1)
    weather_dates = [last_year_start + timedelta(days=index) for index in range(365)]
    temperatures_c = np.random.default_rng(0).normal(12, 8, len(weather_dates)).round(1).tolist()
    agent_inputs = [
        SalesAgentInput(format=1, billed=billed_sales) for billed_sales in _simulate_billed_sales(region_count)
    ]
    for weather_date, temperature_c in zip(weather_dates, temperatures_c, strict=True):
        for index in range(region_count):
            agent_inputs.append(
                SalesAgentInput(format=1, weather=DailyWeather(f"r{index}", weather_date, temperature_c))
            )
    return list(map(msgspec.json.encode, agent_inputs))


def _process_region_inputs(processor: SalesProcessor, record_values: Sequence[bytes | None], now_ms: int) -> int:
    """Pass `record_values` to `processor` as one batch received at `now_ms`, and return the output forecast count."""
    record_count = len(record_values)
    batch = RecordBatch(
        keys=[None] * record_count,
        values=list(record_values),
        offsets=list(range(record_count)),
        received_ms=[now_ms] * record_count,
    )
    return len(processor.process(batch).records.get(Topic.SALES_FORECASTS, ()))


def measure_sales_processor(_environment: BenchmarkEnvironment, region_count: int) -> float:
    """Return the CPU seconds to process the inputs of `region_count` regions, publish forecasts and take a snapshot."""
    record_values = _encode_region_inputs(region_count)
    settings = SalesSettings()
    processor = SalesProcessor(
        settings,
        lambda regions, now_ms: [compute_region_update(region, now_ms, settings) for region in regions],
        InputPartition(Topic.REGION_NEWS, 0),
    )
    publish_time_ms = START_MS + DAY_MS
    forecast_count = 0
    with reduce_gc_frequency():  # the worker runs with the same setting
        start_cpu_s = time.process_time()
        for start_index in range(0, len(record_values), _RECORDS_PER_BATCH):
            _process_region_inputs(processor, record_values[start_index : start_index + _RECORDS_PER_BATCH], START_MS)
        while tick_records := processor.punctuate(publish_time_ms).records.get(Topic.REGION_NEWS):
            forecast_count += _process_region_inputs(processor, [value for _, value in tick_records], publish_time_ms)
        processor.snapshot(SnapshotTarget.CHECKPOINT, full=True)
    assert forecast_count == region_count
    return time.process_time() - start_cpu_s


def measure_classify_command(environment: BenchmarkEnvironment, duration_s: int) -> float:
    voltage, current = simulate_samples(simulate_switching_runs(duration_s, seed=0), duration_s, SAMPLE_RATE_HZ)
    samples_path = environment.directory / "wave.csv"
    output_path = environment.directory / "loads.jsonl"
    pl.DataFrame({"voltage": voltage, "current": current}).write_csv(samples_path, float_precision=3)
    return time_command("classify", samples_path, "--rate", str(SAMPLE_RATE_HZ), "--out", output_path).cpu_s


def measure_waveform_worker(environment: BenchmarkEnvironment, duration_s: int) -> float:
    settings = environment.publish_waveform_backlog(_WAVEFORM_METER_COUNT, duration_s, samples_per_frame=SAMPLE_RATE_HZ)
    return measure_backlog(environment, settings).cpu_until_commit_s


def _build_open_alert(meter_index: int) -> Alert:
    meter_id = f"m{meter_index}"
    raised_at = from_epoch_ms(START_MS + 1000 * meter_index)
    return Alert(
        id=meter_id,
        meter_id=meter_id,
        rule="silent",
        kind="silent",
        state="raised",
        timestamp=raised_at,
        raised_at=raised_at,
        since=raised_at,
        appliance=None,
        message="No readings.",
    )


def measure_dashboard(environment: BenchmarkEnvironment, meter_count: int) -> float:
    """Return the dashboard's CPU seconds for start-up, consuming the backlog and `_DASHBOARD_REFRESH_COUNT` refreshes.

    The backlog has ten readings and one open alert for each of `meter_count` meters.
    """
    settings = environment.publish_backlog(meter_count, cadence_s=30, readings_per_meter=10)
    publish_records(settings, Topic.ALERTS, encode_keyed_records(map(_build_open_alert, range(meter_count))))
    arguments = ["-m", "wattsift.cli", "dashboard", *environment.get_connection_flags(settings), "--port", "0"]
    with environment.spawn_child(arguments) as dashboard:
        dashboard.wait_for_log_text("Ctrl-C stops")
        base_url = next(token for token in dashboard.log_path.read_text().split() if token.startswith("http://"))

        def fetch_json(endpoint: str) -> dict[str, object]:
            with urlopen(f"{base_url}api/{endpoint}") as response:
                return json.load(response)

        dashboard.wait_until(lambda: bool(fetch_json("overview")["live"]), poll_interval_s=0.25)
        for _ in range(_DASHBOARD_REFRESH_COUNT):
            assert fetch_json("overview")["open_alerts"]
            assert fetch_json("meter?id=sim-000000")["known"]
        return dashboard.get_cpu_seconds()


OTHER_WORKLOADS = [
    ScalingWorkload("`forecast`, the command", "regions", 200, measure_forecast_command),
    ScalingWorkload("`forecast`, the Python call", "regions", 200, measure_forecast_call),
    ScalingWorkload("The sales agent's processor", "regions", 200, measure_sales_processor),
    ScalingWorkload("`classify`, the command", "s of samples", 100, measure_classify_command),
    ScalingWorkload("The worker, on waveforms of 32 meters", "s of samples", 100, measure_waveform_worker),
    ScalingWorkload("The dashboard: start, catch up, ten refreshes", "meters", 10_000, measure_dashboard),
]
