"""A loopback TCP proxy that makes a test's server unreachable until the test enables forwarding."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class TcpProxy:
    """Listens on `address`, and closes each connection until `is_forwarding` is set. `exit_stack` stops it."""

    def __init__(self, exit_stack, target_url):
        target = urlsplit(target_url)
        self._target_address = (target.hostname, target.port)
        self._listening_socket = exit_stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        exit_stack.callback(self._listening_socket.shutdown, socket.SHUT_RDWR)
        self.address = f"127.0.0.1:{self._listening_socket.getsockname()[1]}"
        self.is_forwarding = False
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                client_socket, _ = self._listening_socket.accept()
                if not self.is_forwarding:
                    client_socket.close()
                    continue
                server_socket = socket.create_connection(self._target_address)
                threading.Thread(target=_forward_bytes, args=(client_socket, server_socket), daemon=True).start()
                threading.Thread(target=_forward_bytes, args=(server_socket, client_socket), daemon=True).start()


def _forward_bytes(source_socket, destination_socket):
    with suppress(OSError), destination_socket:
        while chunk := source_socket.recv(65_536):
            destination_socket.sendall(chunk)
