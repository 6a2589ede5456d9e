"""Stand-ins for what lies between two parties, on loopback."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Passes connections on to a port, keeps every byte, and can be cut.

    Without a port it accepts connections and never answers. With `drop_after`, it closes the first
    connection that has sent so many bytes.
    """

    def __init__(self, port=None, drop_after=None):
        self._drop_after = drop_after
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._cut = False
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.streams = []  # For each connection: the bytes sent to the port, and those sent back.
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.cut()

    def cut(self):
        self._cut = True
        while self._sockets:
            close_socket(self._sockets.pop())

    def mend(self):
        self._cut = False

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                self._sockets.append(near)
                if self._cut:
                    close_socket(near)
                elif self._port is not None:
                    self._connect(near)

    def _dial(self):
        return socket.create_connection(("127.0.0.1", self._port))

    def _connect(self, near):
        try:
            far = self._dial()
        except OSError:
            close_socket(near)
            return
        self._sockets.append(far)
        self.streams.append(kept := (bytearray(), bytearray()))
        for each in (near, far):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._carry, args=(near, far, kept), daemon=True).start()

    def _carry(self, near, far, kept):
        """Closes only once both directions have ended, or one could read from a new socket of the same number."""
        back = threading.Thread(target=self._pump, args=(far, near, kept[1]), daemon=True)
        back.start()
        self._pump(near, far, kept[0])
        back.join()
        near.close()
        far.close()

    def _pump(self, source, target, record):
        with suppress(OSError):
            while chunk := source.recv(65536):
                record += chunk
                if self._drop_after is not None and len(record) >= self._drop_after:
                    self._drop_after = None
                    break
                target.sendall(chunk)
        shut_down(source)
        shut_down(target)


def shut_down(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def close_socket(connection):
    shut_down(connection)
    connection.close()
