"""A mock webhook receiver on loopback, and sample alerts."""

import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from wattsift.schemas.alerts import Alert

WEBHOOK_SECRET = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"
"""The secret of the test vector in the Standard Webhooks specification."""
DISCONNECT = "disconnect"
"""A status that closes the connection without a response."""
NO_RESPONSE = "no response"
"""A status that keeps the connection open without a response."""


class ReceivedRequest(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int | str


class _WebhookRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        queued_statuses = self.server.queued_statuses.get(self.headers["webhook-id"])
        status = queued_statuses.pop(0) if queued_statuses else self.server.default_status
        self.server.requests.append(ReceivedRequest(self.path, dict(self.headers), body, status))
        if isinstance(status, int):
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", str(1 << 40))  # A client that reads the body would never finish.
            if self.server.retry_after:
                self.send_header("Retry-After", self.server.retry_after)
            self.end_headers()
        if status != DISCONNECT:
            with suppress(OSError):
                self.rfile.read(1)  # This blocks until the client disconnects.

    def log_message(self, *_):
        pass


class MockWebhookReceiver(ThreadingHTTPServer):
    """Responds to each message id with its `queued_statuses` in order, and then with `default_status`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WebhookRequestHandler)
        self.requests = []
        self.queued_statuses = {}
        self.default_status = 200
        self.retry_after = None
        self.settings = {
            "webhook_url": f"http://127.0.0.1:{self.server_port}/hunter2",
            "webhook_secret": WEBHOOK_SECRET,
            "webhook_max_backoff_s": 0.02,
            "webhook_rate_per_minute": 6000,
        }

    def get_message_ids(self, status=None):
        """Return the message id of every request, or only of those that got `status`."""
        return [request.headers["webhook-id"] for request in self.requests if status in (None, request.status)]


@contextmanager
def run_mock_receiver():
    with MockWebhookReceiver() as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def make_alert(alert_id, state="raised", days_ago=0):
    timestamp = datetime.now(UTC) - timedelta(days=days_ago)
    return Alert(
        id=alert_id,
        meter_id="meter-17",
        rule="oven",
        kind="left_on",
        state=state,
        timestamp=timestamp,
        raised_at=timestamp,
        since=None,
        appliance="oven",
        message="The oven is still on.",
    )
