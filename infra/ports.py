"""Reserve loopback ports, so that they stay free while a server starts or restarts."""

import socket
from contextlib import suppress

from ..schemas.errors import WattsiftError

# `PORT_RANGE` is below the ephemeral port ranges of Linux (from 32768) and macOS (from 49152).
PORT_RANGE = range(21_000, 22_000)


def check_port_available(port: int) -> None:
    """Raise `OSError` if a server could not listen on TCP port `port` of 127.0.0.1."""
    with socket.socket() as probe_socket:
        probe_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        probe_socket.bind(("127.0.0.1", port))


def reserve_free_port() -> int:
    """Return a free TCP port that no other call, in any process, returns until this process exits.

    The reservation is a bound UDP socket with the same port number. The socket is never read, and does not conflict
    with a TCP server.
    """
    for port in PORT_RANGE:
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as reservation_socket:
            reservation_socket.bind(("127.0.0.1", port))
            check_port_available(port)
            reservation_socket.detach()  # This keeps the file descriptor open until the process exits.
            return port
    raise WattsiftError(f"No port from {PORT_RANGE[0]} to {PORT_RANGE[-1]} is free on 127.0.0.1.")
