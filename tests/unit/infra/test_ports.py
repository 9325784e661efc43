import socket
import subprocess
import sys

import pytest

from wattsift.infra import ports
from wattsift.infra.ports import reserve_free_port
from wattsift.schemas.errors import WattsiftError


def test_reserved_ports_are_unique_across_processes_without_a_listener():
    parent_ports = {reserve_free_port(), reserve_free_port()}
    script = "from wattsift.infra.ports import reserve_free_port; print(reserve_free_port(), reserve_free_port())"
    child_ports = {int(port) for port in subprocess.check_output([sys.executable, "-c", script]).split()}
    assert len(parent_ports | child_ports) == 4


def test_port_with_a_listener_is_skipped(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listening_socket:
        monkeypatch.setattr(ports, "PORT_RANGE", [listening_socket.getsockname()[1]])
        with pytest.raises(WattsiftError, match="No port"):
            reserve_free_port()


def test_server_can_listen_on_a_reserved_port_repeatedly():
    port = reserve_free_port()
    for _ in range(2):
        with socket.create_server(("127.0.0.1", port)) as server, socket.create_connection(("127.0.0.1", port)):
            assert server.getsockname()[1] == port
