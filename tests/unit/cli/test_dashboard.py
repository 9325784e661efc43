import socket
import sys

import pytest

from wattsift.cli.dashboard import run_dashboard
from wattsift.schemas.errors import WattsiftError
from wattsift.streams.settings import Settings


def test_token_on_the_command_line_is_rejected_before_listening(monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("A listening socket was opened."))
    monkeypatch.setattr(sys, "argv", ["wattsift", "dashboard", "--set", "dashboard-token=a-token-for-these-tests"])
    with pytest.raises(WattsiftError, match="WATTSIFT_DASHBOARD_TOKEN"):
        run_dashboard(Settings())
