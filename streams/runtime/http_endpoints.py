"""Serve `/healthz`, `/readyz` and `/metrics` from a separate thread, which responds while the event loop is blocked."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ...schemas.errors import WattsiftError
from .health import HealthMonitor
from .metrics import WorkerMetrics

_PLAIN_TEXT = "text/plain; charset=utf-8"


@contextmanager
def serve_endpoints(host: str, port: int, health_monitor: HealthMonitor, metrics: WorkerMetrics) -> Iterator[int]:
    """Serve the endpoints on `host` and `port` during a `with` block, and yield the bound port."""
    health_checks = {"/healthz": health_monitor.get_liveness_failures, "/readyz": health_monitor.get_readiness_failures}

    class EndpointHandler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                self._write_response(HTTPStatus.OK, generate_latest(metrics.registry), CONTENT_TYPE_LATEST)
            elif path not in health_checks:
                self._write_response(HTTPStatus.NOT_FOUND, b"Try /healthz, /readyz or /metrics.\n")
            elif failures := health_checks[path]():
                self._write_response(HTTPStatus.SERVICE_UNAVAILABLE, "\n".join([*failures, ""]).encode())
            else:
                self._write_response(HTTPStatus.OK, b"ok\n")

        def _write_response(self, status: HTTPStatus, body: bytes, content_type: str = _PLAIN_TEXT) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            """Disable the access log, which health probes would flood."""

    try:
        server = ThreadingHTTPServer((host, port), EndpointHandler)
    except OSError as error:
        raise WattsiftError(f"Can't serve health on {host}:{port} ({error}). Set another http_port.") from error
    threading.Thread(target=server.serve_forever, name="endpoints", daemon=True).start()
    with server:
        try:
            yield server.server_port
        finally:
            server.shutdown()
