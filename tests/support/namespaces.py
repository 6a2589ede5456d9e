"""Network namespaces of a test's own, with no link to the machine's network.

They have no names. Only a file descriptor and the processes inside keep one alive, so none is left behind,
however the test ends.
"""

import ctypes
import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

_CLONE_NEWNET = 0x40000000
_OWN = "/proc/thread-self/ns/net"


def _system_call(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _program(name):
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    return found or pytest.skip(f"{name} is not installed (Debian: iproute2, nftables, util-linux)")


@contextmanager
def _coming_back():
    before = os.open(_OWN, os.O_RDONLY)
    try:
        yield
    finally:
        if os.stat(before).st_ino != os.stat(_OWN).st_ino:  # noqa: PTH116
            _system_call("setns", before, _CLONE_NEWNET)
        os.close(before)


class Namespace:
    """It has only loopback, until a `Switch` plugs it in. `prefix` runs a command inside."""

    def __init__(self):
        self.address = "127.0.0.1"
        nsenter, ip = _program("nsenter"), _program("ip")
        with _coming_back():
            try:
                _system_call("unshare", _CLONE_NEWNET)
            except PermissionError:
                pytest.skip("making a network namespace needs root")
            self._descriptor = os.open(_OWN, os.O_RDONLY)
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        self.prefix = (nsenter, f"--net={self.path}")
        self.run(ip, "link", "set", "lo", "up")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._descriptor)

    def run(self, *command, text=None):
        done = subprocess.run(
            [*self.prefix, *command], input=text, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def ip(self, *commands):
        self.run(_program("ip"), "-batch", "-", text="\n".join(commands) + "\n")

    @contextmanager
    def entered(self):
        """Moves the calling thread inside, and with it the sockets, threads and processes that it makes."""
        with _coming_back():
            _system_call("setns", self._descriptor, _CLONE_NEWNET)
            yield self

    def filter_input(self, *rules):
        """Replaces the nftables rules for arriving packets, such as `ip saddr 10.0.0.2 drop`."""
        chain = "\n".join(["type filter hook input priority 0", *rules])
        ruleset = f"flush ruleset\ntable inet test {{\nchain input {{\n{chain}\n}}\n}}\n"
        self.run(_program("nft"), "-f", "-", text=ruleset)


class Switch:
    """Joins namespaces. Inside its `with` block the test is on the switch too, and reaches them all."""

    def __enter__(self):
        self.machines = []
        with ExitStack() as stack:
            self._hub = stack.enter_context(Namespace())
            self._hub.ip(
                "link add name switch type bridge", "address add 10.0.0.1/24 dev switch", "link set switch up"
            )
            stack.enter_context(self._hub.entered())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add(self):
        machine = self._stack.enter_context(Namespace())
        self.machines.append(machine)
        number = len(self.machines) + 1
        machine.address = f"10.0.0.{number}"
        self._hub.ip(
            f"link add name port{number} type veth peer name eth0 netns {machine.path}",
            f"link set port{number} master switch up",
        )
        machine.ip(f"address add {machine.address}/24 dev eth0", "link set eth0 up")
        return machine

    def partition(self, *links, how="drop"):
        """Cuts just these links, each a (source, target) and one way. With none, it mends all."""
        for machine in self.machines:
            machine.filter_input(
                *(f"ip saddr {source.address} {how}" for source, target in links if target is machine)
            )
