"""Forks tasks and ends their process trees. `fork_client` is its other end.

    server -- supervisor -- fork server -- task -- the task's descendants

The fork server has the heavy imports loaded, and never computes or starts a thread. The supervisor only waits.
When the server or either of these two dies, whichever is left kills all below it. Both hold the control
socket, so the server reads its end only when no process is left.
"""

import gc
import json
import math
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NoReturn

from fedsched.worker.local import processes


@dataclass
class _Tree:
    """One child and its descendants."""

    serial: int
    pid: int
    kill_at_s: float
    exit_code: int | None = None
    timed_out: bool = False
    ending: bool = False
    termed: set[int] = field(default_factory=set)


class _Forker:
    """The fork server's loop: forks on command, reaps children, and ends their trees."""

    def __init__(
        self,
        control: socket.socket,
        supervisor: socket.socket,
        grace_s: float,
        serve: Callable[[socket.socket], None],
    ) -> None:
        self._control = control
        self._supervisor = supervisor
        self._grace_s = grace_s
        self._serve = serve
        self._trees: dict[int, _Tree] = {}
        self._signals, self._signals_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        # A child that leaves no descendant writes its pid here, which spares a scan of all processes.
        self._tidy, self._tidy_in = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._tidy_pids: set[int] = set()

    def run(self) -> None:
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._signals_in, warn_on_full_buffer=False)
        poll = select.poll()
        for source in (self._control, self._supervisor, self._signals):
            poll.register(source, select.POLLIN)
        _tell(self._control, "ready")
        while True:
            now_s = time.monotonic()
            due_s = min((tree.kill_at_s for tree in self._trees.values()), default=math.inf)
            # The floor keeps a killed process that is slow to die from causing a spin.
            ready = dict(poll.poll(None if due_s == math.inf else max(due_s - now_s, 0.05) * 1000))
            if self._supervisor.fileno() in ready:
                return
            if self._signals in ready:
                os.read(self._signals, 4096)
                self._reap()
            if self._control.fileno() in ready and not self._handle_command():
                return
            self._end_trees()

    def _handle_command(self) -> bool:
        message, descriptors, _, _ = socket.recv_fds(self._control, 1024, 1)
        if not message:
            return False
        match json.loads(message):
            case ["fork", serial, limit_s]:
                try:
                    pid = self._fork(descriptors[0])
                    self._trees[serial] = _Tree(serial, pid, time.monotonic() + (limit_s or math.inf))
                except (OSError, IndexError):
                    _tell(self._control, "exit", serial, None, False)
            case ["stop", serial] if serial in self._trees:
                self._begin_ending(self._trees[serial])
        for descriptor in descriptors:
            os.close(descriptor)
        return True

    def _fork(self, link: int) -> int:
        parent_pid = os.getpid()
        if pid := os.fork():
            return pid
        try:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            self._control.close()
            self._supervisor.close()
            for descriptor in (self._signals, self._signals_in, self._tidy):
                os.close(descriptor)
            os.setsid()
            processes.die_with(parent_pid)
            processes.become_subreaper()
            os.set_inheritable(link, False)
            pid = os.getpid()
            self._serve(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, link))
            if os.getpid() == pid and not processes.has_children():
                os.write(self._tidy_in, pid.to_bytes(4, "little"))
            os._exit(0)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        codes = {}
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        with suppress(BlockingIOError):
            pids = os.read(self._tidy, 1 << 16)
            self._tidy_pids.update(int.from_bytes(pids[i : i + 4], "little") for i in range(0, len(pids), 4))
        for tree in [tree for tree in self._trees.values() if tree.pid in codes and tree.exit_code is None]:
            tree.exit_code = codes[tree.pid]
            if tree.pid in self._tidy_pids:
                self._tidy_pids.remove(tree.pid)
                self._report(tree)
            else:
                self._begin_ending(tree)

    def _begin_ending(self, tree: _Tree) -> None:
        tree.ending = True
        tree.kill_at_s = min(tree.kill_at_s, time.monotonic() + self._grace_s)

    def _end_trees(self) -> None:
        now_s = time.monotonic()
        for tree in self._trees.values():
            if not tree.ending and tree.kill_at_s <= now_s:
                tree.ending = tree.timed_out = True
        # A task that has had its TERM needs no attention until it exits or its grace runs out.
        due = [
            tree
            for tree in self._trees.values()
            if tree.ending and (tree.exit_code is not None or not tree.termed or tree.kill_at_s <= now_s)
        ]
        if not due:
            return
        snapshot = processes.Snapshot(os.getpid())
        for tree, pids in [(tree, self._members(tree, snapshot)) for tree in due]:
            if not pids:
                self._report(tree)
            elif tree.kill_at_s <= now_s:
                processes.signal_all(pids, signal.SIGKILL)
            else:
                processes.signal_all([pid for pid in pids if pid not in tree.termed], signal.SIGTERM)
                tree.termed.update(pids)

    def _members(self, tree: _Tree, snapshot: processes.Snapshot) -> list[int]:
        if tree.exit_code is None:
            return snapshot.trees([tree.pid])

        # Its descendants are now this process's children, mixed with those of other dead tasks. One that
        # no task can be shown to own counts for all of them.
        def owns(owner: _Tree, pid: int) -> bool:
            return owner.pid in (pid, snapshot.sessions[pid]) or pid in owner.termed

        return snapshot.trees(
            pid
            for pid in snapshot.children[os.getpid()]
            if owns(tree, pid) or not any(owns(other, pid) for other in self._trees.values())
        )

    def _report(self, tree: _Tree) -> None:
        del self._trees[tree.serial]
        _tell(self._control, "exit", tree.serial, tree.exit_code, tree.timed_out)


def _tell(control: socket.socket, *event: object) -> None:
    control.send(json.dumps(event).encode())


def _serve_forks(control: socket.socket, supervisor: socket.socket, grace_s: float) -> NoReturn:
    try:
        processes.become_subreaper()
        from fedsched.worker.local.child import Child

        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
        forker = _Forker(control, supervisor, grace_s, Child().serve)
        gc.collect()
        gc.freeze()  # A child's collector would otherwise touch, and so copy, every page of the heap.
        forker.run()
    except BaseException:
        _tell(control, "failed", traceback.format_exc()[-4000:])
    finally:
        processes.kill_descendants()
        os._exit(0)


def main(control_descriptor: int, grace_s: float) -> None:
    # Masks and ignored signals are inherited from the server, and tasks would inherit them in turn.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGTERM, signal.SIGCHLD):
        signal.signal(number, signal.SIG_DFL)
    processes.become_subreaper()
    control = socket.socket(fileno=control_descriptor)
    to_fork_server, to_supervisor = socket.socketpair()
    if os.fork() == 0:
        to_fork_server.close()
        _serve_forks(control, to_supervisor, grace_s)
    to_supervisor.close()
    poll = select.poll()
    poll.register(control, select.POLLRDHUP)
    poll.register(to_fork_server, select.POLLIN)
    poll.poll()
    processes.kill_descendants()
    os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
