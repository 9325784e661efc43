"""The `demo` and `local` commands and their Python calls, which start their own Kafka and Redis servers."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.helpers.factories import CLI_COMMAND, run_cli
from wattsift.infra.ports import reserve_free_port

SERVERS_IN_EVENT_LOOP_SCRIPT = """
import asyncio
import gc
import signal
import sys

import aiohttp

from wattsift.infra.local import local_stack
from wattsift.reports.dashboard.server import serve_dashboard
from wattsift.streams.settings import Settings


def get_process_state():
    signal_handlers = [signal.getsignal(signal_number) for signal_number in signal.Signals]
    is_sentinel_frozen = not any(tracked is frozen_sentinel for tracked in gc.get_objects())
    return gc.isenabled(), gc.get_threshold(), is_sentinel_frozen, signal_handlers


async def check_servers():
    expected_state = get_process_state()
    with local_stack(sys.argv[1]) as stack:
        settings = Settings(kafka_bootstrap=stack.kafka_bootstrap, redis_url=stack.redis_url, dashboard_port=0)
        with serve_dashboard(settings) as server:
            async with aiohttp.ClientSession(server.url) as session, session.get("/api/overview") as response:
                assert response.status == 200
            assert get_process_state() == expected_state
    assert get_process_state() == expected_state


frozen_sentinel = []
gc.freeze()
gc.set_threshold(1234, 5, 6)
asyncio.run(check_servers())
"""

DEMO_IN_EVENT_LOOP_SCRIPT = """
import asyncio

from wattsift.cli.demo import run_demo


async def check_demo():
    run_demo(homes=12, check=True)


asyncio.run(check_demo())
"""


def start_command(*arguments):
    # If BROWSER is set, the demo starts that browser as another child process.
    environment = {name: value for name, value in os.environ.items() if name != "BROWSER"}
    command = [*CLI_COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment)


def wait_for_output(process, expected_text):
    output_lines = []
    for line in process.stdout:
        output_lines.append(line)
        if expected_text in line:
            return
    pytest.fail(f"The process exited without printing {expected_text!r}:\n{''.join(output_lines)}")


def find_running_processes(processes):
    """Return those of `processes` that have not exited within three seconds."""
    _, remaining_processes = psutil.wait_procs(processes, timeout=3)
    return [process for process in remaining_processes if process.status() != psutil.STATUS_ZOMBIE]


def run_script(script, *arguments):
    result = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_demo_prints_events_listens_on_loopback_and_stops_its_child_processes():
    with start_command("demo") as demo:
        try:
            wait_for_output(demo, "confidence")
            # The worker starts short-lived forecast processes, so only the direct children are a fixed set.
            child_executables = sorted(Path(child.exe()).name for child in psutil.Process(demo.pid).children())
            descendants = psutil.Process(demo.pid).children(recursive=True)
            descendant_pids = {process.pid for process in descendants}
            listening_addresses = {
                connection.laddr.ip
                for connection in psutil.net_connections()
                if connection.pid in descendant_pids and connection.status == "LISTEN"
            }
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(60) == 0
    assert len(child_executables) == 3, f"Expected Kafka, Redis and the worker, but got {child_executables}."
    assert listening_addresses == {"127.0.0.1"}
    assert find_running_processes(descendants) == []


def test_demo_check_passes_inside_a_running_event_loop():
    assert "Check passed" in run_script(DEMO_IN_EVENT_LOOP_SCRIPT)


def test_local_stack_and_dashboard_run_inside_an_event_loop_without_changing_gc_or_signal_handlers(tmp_path):
    run_script(SERVERS_IN_EVENT_LOOP_SCRIPT, str(tmp_path))


def test_local_servers_persist_their_data_and_exit_with_their_parent(tmp_path):
    kafka_port = reserve_free_port()
    data_directory = tmp_path / "däta dir"
    # The first run creates the topics, and the second run must still have them.
    for stop_signal, expected_output, expected_exit_code in (
        (signal.SIGTERM, "Created", 0),
        (signal.SIGKILL, "in order", -signal.SIGKILL),
    ):
        port_options = ["--kafka-port", kafka_port, "--redis-port", reserve_free_port()]
        with start_command("local", "--dir", data_directory, *port_options) as launcher:
            try:
                wait_for_output(launcher, "Ready")
                descendants = psutil.Process(launcher.pid).children(recursive=True)
                assert expected_output in run_cli("topics", "create", "--kafka-bootstrap", f"127.0.0.1:{kafka_port}")
            finally:
                launcher.send_signal(stop_signal)
        assert launcher.returncode == expected_exit_code
        assert find_running_processes(descendants) == []


def test_error_for_a_port_in_use_names_the_option(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listening_socket:
        port_options = ["--kafka-port", listening_socket.getsockname()[1], "--redis-port", 0]
        assert "--kafka-port" in run_cli("local", "--dir", tmp_path, *port_options, expect_success=False)
