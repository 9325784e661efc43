import socket

import pytest

from wattsift.reports.dashboard.server import serve_dashboard
from wattsift.schemas.errors import WattsiftError
from wattsift.streams.settings import Settings


@pytest.mark.parametrize(
    "setting_values",
    [
        *({"dashboard_host": host} for host in ("0.0.0.0", "::", "", "192.0.2.1", "dashboard.invalid")),
        {"dashboard_names": ["proxy.invalid"]},
        {"dashboard_host": "0.0.0.0", "dashboard_token": ""},
        {"dashboard_token": "short"},
    ],
)
def test_missing_or_invalid_token_is_rejected_before_listening(setting_values, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("A listening socket was opened."))
    with pytest.raises(WattsiftError, match="token"), serve_dashboard(Settings(**setting_values, dashboard_port=0)):
        pass
