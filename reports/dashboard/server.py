"""Run the dashboard's HTTP server in a background thread."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from aiohttp import web
from yarl import URL

from ...schemas.errors import WattsiftError
from ...streams.settings import Settings
from .access import AccessPolicy
from .health import HealthMonitor
from .output_consumer import OutputConsumer
from .routes import create_application

_SHUTDOWN_TIMEOUT_S = 0.5
_LOOPBACK_BY_WILDCARD_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class DashboardServer:
    """The handle of a running dashboard, which is reachable at `url`."""

    url: str
    _server_future: Future[None]

    def wait(self) -> None:
        """Block until the server stops, and raise its exception if it failed."""
        self._server_future.result()


@contextmanager
def serve_dashboard(settings: Settings) -> Iterator[DashboardServer]:
    """Serve the dashboard for the duration of a `with` block. Kafka and Redis need not be available.

    The server has its own thread and event loop, so the caller may have a running event loop. The garbage collector's
    settings and the signal handlers of the process are not changed.
    """
    access_policy = AccessPolicy(settings)
    stop_event = threading.Event()
    with (
        _create_listening_socket(access_policy.bind_host, settings.dashboard_port) as listening_socket,
        ThreadPoolExecutor(max_workers=1, thread_name_prefix="dashboard") as executor,
    ):
        url = _build_url(listening_socket)
        server_coroutine = _serve_until_stopped(settings, access_policy, listening_socket, stop_event)
        server_future = executor.submit(asyncio.run, server_coroutine)
        try:
            yield DashboardServer(url, server_future)
        finally:
            stop_event.set()
    server_future.result()


def _create_listening_socket(host: str, port: int) -> socket.socket:
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=address_family)
    except OSError as error:
        raise WattsiftError(
            f"The dashboard can't listen on {host}:{port} ({error.strerror}). "
            "Set another dashboard_host or dashboard_port."
        ) from error


def _build_url(listening_socket: socket.socket) -> str:
    """Return the URL at which a browser on this machine reaches `listening_socket`."""
    bound_address, port = listening_socket.getsockname()[:2]
    host = _LOOPBACK_BY_WILDCARD_ADDRESS.get(bound_address) or bound_address
    return str(URL.build(scheme="http", host=host, port=port, path="/"))


async def _serve_until_stopped(
    settings: Settings, access_policy: AccessPolicy, listening_socket: socket.socket, stop_event: threading.Event
) -> None:
    health_monitor = HealthMonitor(settings, stop_event)
    output_consumer = OutputConsumer(settings, health_monitor)
    # aiohttp's log messages quote requests, which contain meter ids and the token.
    disabled_logger = logging.Logger("aiohttp.server", logging.CRITICAL + 1)
    runner = web.AppRunner(
        create_application(settings, access_policy, health_monitor, output_consumer),
        access_log=None,
        logger=disabled_logger,
        shutdown_timeout=_SHUTDOWN_TIMEOUT_S,
        handler_cancellation=True,
    )
    await runner.setup()
    consumer_task = asyncio.create_task(output_consumer.consume_until_cancelled())
    try:
        await web.SockSite(runner, listening_socket).start()
        await asyncio.to_thread(stop_event.wait)
    finally:
        consumer_task.cancel()
        await runner.cleanup()
        await asyncio.wait([consumer_task])
