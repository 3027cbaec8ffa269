"""The torch process under ASan, of which every fork server for an extension is a fork.

It takes seconds to start, so a run has one, and its jobs inherit the socket that leads to it.
"""

import contextlib
import os
import signal
import socket
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from opwitness.errors import OpwitnessError
from opwitness.oracles.loading import fork_server
from opwitness.oracles.pytorch.fake_calls import warm_up
from opwitness.oracles.sandbox.fork_server import end_process, fork, has_died
from opwitness.oracles.targets.native_worker import python_environment
from opwitness.oracles.targets.worker_start import StartingWorker
from opwitness.system import child
from opwitness.system.environment import collect_seldom, freeze_objects

# With the module's own name, so that `is_under_asan` is asked of the module that `main` is in.
_MAIN = f"import sys; from {__name__} import main; main(int(sys.argv[1]))"
_PATIENCE = 6  # Importing torch on a cold, busy machine takes far longer than starting Python.

_is_under_asan = False


def is_under_asan() -> bool:
    """Whether this is that process, or a fork of it."""
    return _is_under_asan


class AsanProcess:
    def __init__(self, runtimes: Sequence[Path]) -> None:
        self.runtimes = tuple(runtimes)
        self._spawn()

    def _spawn(self) -> None:
        """Start it without waiting, so that it imports torch while the extension is built."""
        self._control, far_end = socket.socketpair()
        command, environment = (
            [sys.executable, "-P", "-c", _MAIN],
            python_environment(self.runtimes),
        )
        self._starting: StartingWorker | None = StartingWorker(
            command, environment, self._control, far_end
        )
        self._pid = self._starting.pid
        weakref.finalize(self, _end, os.getpid(), self._pid, self._control)

    def _await_start(self) -> None:
        if not self._starting and has_died(self._pid):
            self._spawn()
        if starting := self._starting:
            self._starting = None
            with starting.ended_on_error():
                starting.await_start(patience=_PATIENCE)

    def fork_server(self, recipe: object, control: socket.socket, far_end: socket.socket) -> int:
        """Start a `LoadingForkServer` on `far_end`, and return its pid. It is not our child."""
        self._await_start()
        try:
            socket.send_fds(self._control, [b"."], [far_end.fileno(), 2])
            far_end.close()
            child.send(control, recipe)
            return int(child.receive(control))
        except (EOFError, OSError):
            raise OpwitnessError(
                "the torch process under ASan died as it loaded the code"
            ) from None


_process: AsanProcess | None = None


def start_process(runtimes: Sequence[Path]) -> None:
    """Start one for a new target, since an earlier one holds that target's code."""
    global _process
    _process = AsanProcess(runtimes)


def process_with(runtimes: Sequence[Path]) -> AsanProcess:
    if _process is None or _process.runtimes != tuple(runtimes):
        start_process(runtimes)
    assert _process
    return _process


def _end(owner: int, pid: int, control: socket.socket) -> None:
    control.close()
    if os.getpid() == owner and not has_died(pid):
        end_process(pid)


def main(descriptor: int) -> NoReturn:
    global _is_under_asan
    _is_under_asan = True
    child.follow_parent()
    del os.environ["LD_PRELOAD"]  # A kernel may start a compiler.
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    collect_seldom()
    warm_up()
    child.send(control, None)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        with (
            socket.socket(fileno=descriptors[0]) as channel,
            contextlib.suppress(EOFError, OSError),
        ):
            _start_server(control, channel, stderr=descriptors[1])
        os.close(descriptors[1])
    os._exit(0)


def _start_server(control: socket.socket, channel: socket.socket, stderr: int) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # The user's code may wait for a child.
    recipe = fork_server.receive_recipe(channel)
    fork_server.load_ahead(recipe)
    freeze_objects()

    def serve() -> NoReturn:
        control.close()
        os.dup2(stderr, 2)
        child.send(channel, os.getpid())
        fork_server.serve(recipe, channel)

    fork(serve)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
