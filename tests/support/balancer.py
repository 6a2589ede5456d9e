"""The plainest load balancer: each connection goes to the next node that takes it."""

import itertools
import socket
from contextlib import suppress

from tests.support.relay import Relay


class Balancer(Relay):
    def __init__(self, *ports):
        self.ports = ports
        self._turns = itertools.count()
        super().__init__(ports[0])

    def _dial(self):
        first = next(self._turns) % len(self.ports)
        for port in self.ports[first:] + self.ports[:first]:
            with suppress(ConnectionRefusedError):
                return socket.create_connection(("127.0.0.1", port))
        raise ConnectionRefusedError
