"""The demo, which runs local Kafka and Redis servers, a worker, simulated meters and the dashboard."""

import asyncio
import os
import subprocess
import sys
import threading
import time
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import typer
from aiokafka import AIOKafkaConsumer
from pydantic import SecretStr

from ..infra.local import local_stack
from ..infra.processes import read_log_tail, spawn_process, stop_process
from ..models.power.fleet import SimulatedFleet
from ..models.sales.simulation import simulate_sales
from ..models.waveform.simulation import simulate_samples, simulate_switching_runs
from ..processors.core.processor import KeyValue, encode_keyed_records
from ..reports.dashboard.server import serve_dashboard
from ..schemas.errors import WattsiftError
from ..schemas.frames import FrameEncoder
from ..schemas.months import get_month_index
from ..schemas.readings import PowerRecord
from ..schemas.times import from_epoch_ms
from ..schemas.topics import Topic
from ..streams.kafka.clients import build_kafka_options
from ..streams.kafka.event_loop import run_coroutine
from ..streams.publish import encode_readings, open_publisher, publish_region_records
from ..streams.settings import Settings
from ..streams.topics import create_topics
from .demo_output import EXPECTED_OUTPUT_KINDS, OUTPUT_TOPICS, print_output_record

_TICK_INTERVAL_S = 0.25
"""The wall-clock time between two iterations of the publishing loop."""
_READING_INTERVAL_S = 6
_READINGS_PER_TICK = 5
_SIMULATION_SPEED = _READINGS_PER_TICK * _READING_INTERVAL_S / _TICK_INTERVAL_S
_BACKDATE_S = 365 * 86_400
"""The initial lag of simulated time, which runs faster than the wall clock and must not produce future timestamps."""
_FIRST_METER_ID = "sim-000000"
_SALES_HISTORY_MONTHS = 96

_HOUR_S = 3600
_OVERLOAD_PERIOD_HOURS = 120
_OVERLOAD_HOUR_INDEXES = (8, 9)
_OVERLOAD_ENERGY_KWH = 21.0
_NORMAL_ENERGY_KWH = 0.3

_WAVEFORM_SAMPLE_RATE_HZ = 6400
_WAVEFORM_SEGMENT_S = 120
_WAVEFORM_SWITCHING_INTERVAL_S = 6

_OUTPUT_TIMEOUT_S = 600
"""The timeout of `--check`. It includes the first JIT compilation, which takes minutes on a slow machine."""
_DASHBOARD_TIMEOUT_S = 30
_EXPECTED_DASHBOARD_FIELDS = ("workers", "events", "classifications", "regions", "known")


def run_demo(homes: int, check: bool) -> None:
    """Publish the readings of `homes` simulated homes to temporary servers, and print the worker's output.

    If `check` is false, open the dashboard in a browser and run until interrupted. If `check` is true, return once all
    `EXPECTED_OUTPUT_KINDS` have arrived and the dashboard has data, or raise `WattsiftError` on a timeout.
    """
    with ExitStack() as exit_stack:
        data_directory = Path(exit_stack.enter_context(TemporaryDirectory(prefix="wattsift-demo-")))
        stack = exit_stack.enter_context(local_stack(data_directory))
        # `model_construct` ignores the user's settings, so simulated readings cannot reach a production cluster.
        settings = Settings.model_construct(
            kafka_bootstrap=stack.kafka_bootstrap, redis_url=SecretStr(stack.redis_url), dashboard_port=0
        )
        create_topics(settings, partitions=2)
        connection_variables = {
            "WATTSIFT_KAFKA_BOOTSTRAP": stack.kafka_bootstrap,
            "WATTSIFT_REDIS_URL": stack.redis_url,
        }
        worker_log_path = data_directory / "worker.log"
        worker_process = _spawn_worker(connection_variables, worker_log_path)
        exit_stack.callback(stop_process, worker_process)
        dashboard_url = exit_stack.enter_context(serve_dashboard(settings)).url
        _print_instructions(homes, dashboard_url, connection_variables)
        if not check:
            _open_browser(dashboard_url)
        deadline_s = time.monotonic() + _OUTPUT_TIMEOUT_S

        def should_stop(received_kinds: set[str]) -> bool:
            missing_kinds = EXPECTED_OUTPUT_KINDS - received_kinds
            has_timed_out = check and time.monotonic() > deadline_s
            if worker_process.poll() is not None or has_timed_out:
                raise WattsiftError(
                    f"The worker produced no {', '.join(missing_kinds) or 'further output'}. "
                    f"The end of its log:\n{read_log_tail(worker_log_path)}"
                )
            return check and not missing_kinds

        first_month_index = get_month_index(datetime.now(UTC)) - _SALES_HISTORY_MONTHS
        publish_region_records(settings, simulate_sales("sim-region", first_month_index, _SALES_HISTORY_MONTHS))
        run_coroutine(_run_simulation(settings, homes, should_stop))
        run_coroutine(_wait_for_dashboard_data(dashboard_url))
        typer.echo(f"Check passed: records arrived on {', '.join(OUTPUT_TOPICS)}, and the dashboard shows them.")


def _spawn_worker(connection_variables: dict[str, str], log_path: Path) -> subprocess.Popen[bytes]:
    """Start a worker with `connection_variables` instead of the user's settings, and write its log to `log_path`."""
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("WATTSIFT_")}
    environment |= connection_variables
    # These short intervals make the first forecast appear within seconds.
    environment |= {"WATTSIFT_FORECAST_DELAY_S": "1", "WATTSIFT_CHECKPOINT_INTERVAL_S": "2"}
    command = [sys.executable, "-m", "wattsift.cli", "worker", "--config", os.devnull]
    return spawn_process(command, log_path, environment)


def _print_instructions(home_count: int, dashboard_url: str, connection_variables: dict[str, str]) -> None:
    variable_assignments = " ".join(f"{name}={value}" for name, value in connection_variables.items())
    typer.echo(
        f"{home_count} simulated homes, at {_SIMULATION_SPEED:.0f} times speed, "
        "with a simulated waveform and sales. Ctrl-C stops.\n"
        f"The dashboard is at {dashboard_url}\n"
        f"From another terminal:  {variable_assignments} wattsift inspect {_FIRST_METER_ID}\n"
        "The first run after installation compiles for about a minute before any output appears.\n"
    )


def _open_browser(url: str) -> None:
    # Without a graphical desktop, `webbrowser` would start a text-mode browser in this terminal.
    has_desktop = sys.platform != "linux" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    if "BROWSER" in os.environ or (has_desktop and sys.stdout.isatty()):
        # `webbrowser.open` may block until the browser exits.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


async def _wait_for_dashboard_data(dashboard_url: str) -> None:
    """Poll `dashboard_url` until all `_EXPECTED_DASHBOARD_FIELDS` are set. Raise `WattsiftError` on a timeout."""
    deadline_s = time.monotonic() + _DASHBOARD_TIMEOUT_S
    async with aiohttp.ClientSession(dashboard_url) as session:

        async def fetch_json(path: str, **query: str) -> dict[str, Any]:
            async with session.get(path, params=query) as response:
                return await response.json() if response.ok else {}

        while True:
            overview = await fetch_json("/api/overview")
            meter_view = await fetch_json("/api/meter", id=_FIRST_METER_ID)
            response_fields = overview | meter_view
            missing_fields = [
                field_name for field_name in _EXPECTED_DASHBOARD_FIELDS if not response_fields.get(field_name)
            ]
            if not missing_fields:
                return
            if time.monotonic() > deadline_s:
                error_messages = " ".join(response_fields.get("problems", []))
                raise WattsiftError(
                    f"The dashboard returned no value for {', '.join(missing_fields)}. {error_messages}"
                )
            await asyncio.sleep(_TICK_INTERVAL_S)


async def _run_simulation(settings: Settings, home_count: int, should_stop: Callable[[set[str]], bool]) -> None:
    """Publish the input of `home_count` homes and print the output, until `should_stop(received_kinds)` is true."""
    start_ms = (int(time.time()) - _BACKDATE_S) // 60 * 60_000
    fleet = SimulatedFleet(home_count, _READING_INTERVAL_S, start_ms)
    waveform_frames = _generate_waveform_frames(start_ms)
    received_kinds: set[str] = set()
    output_consumer = AIOKafkaConsumer(
        *map(str, OUTPUT_TOPICS),
        **build_kafka_options(settings),
        isolation_level="read_committed",
        auto_offset_reset="earliest",
    )
    async with (
        open_publisher(settings) as reading_publisher,
        open_publisher(settings, Topic.METER_SAMPLES) as waveform_publisher,
        output_consumer,
    ):
        for tick_index in count():
            power_readings = fleet.generate_readings(tick_index * _READINGS_PER_TICK, _READINGS_PER_TICK)
            await reading_publisher.send_records(encode_readings(power_readings))
            await reading_publisher.send_records(_encode_hourly_reading(start_ms, hour_index=tick_index))
            await waveform_publisher.send_records([(b"sim-waveform", next(waveform_frames))])
            await asyncio.sleep(_TICK_INTERVAL_S)

            records_by_partition = await output_consumer.getmany()
            for topic_partition, records in records_by_partition.items():
                for record in records:
                    received_kinds.add(print_output_record(Topic(topic_partition.topic), record.value or b""))
            if should_stop(received_kinds):
                return


def _encode_hourly_reading(start_ms: int, hour_index: int) -> list[KeyValue]:
    """Return the interval record `hour_index` hours after `start_ms`. `_OVERLOAD_HOUR_INDEXES` trigger an alert."""
    is_overloaded = hour_index % _OVERLOAD_PERIOD_HOURS in _OVERLOAD_HOUR_INDEXES
    record = PowerRecord(
        meter_id="sim-hourly",
        timestamp=from_epoch_ms(start_ms + hour_index * _HOUR_S * 1000),
        energy_kwh=_OVERLOAD_ENERGY_KWH if is_overloaded else _NORMAL_ENERGY_KWH,
        interval_s=_HOUR_S,
    )
    return encode_keyed_records([record])


def _generate_waveform_frames(start_ms: int) -> Iterator[bytes]:
    """Yield one-second frames from `start_ms` indefinitely, with a switch every `_WAVEFORM_SWITCHING_INTERVAL_S`."""
    encoder = FrameEncoder(_WAVEFORM_SAMPLE_RATE_HZ, from_epoch_ms(start_ms))
    for seed in count():
        appliance_runs = simulate_switching_runs(_WAVEFORM_SEGMENT_S, seed, _WAVEFORM_SWITCHING_INTERVAL_S)
        voltage, current = simulate_samples(appliance_runs, _WAVEFORM_SEGMENT_S, voltage_rms_v=120, mains_hz=60)
        yield from encoder.encode(voltage, current)
