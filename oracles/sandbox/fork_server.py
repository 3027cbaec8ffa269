"""The parent's side of a fork server: a warm process that forks sandboxes on request."""

import contextlib
import os
import select
import signal
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import psutil

from opwitness.oracles.sandbox.codec import PICKLES
from opwitness.system import child, deadline

POLL_SECONDS = 0.05


class ForkServer(ABC):
    codec = PICKLES

    def __init__(self) -> None:
        self._pid: int | None = None

    @abstractmethod
    def _spawn(self, far_end: socket.socket) -> int:
        """Start a process that runs `child.fork_on_request` on this socket, and return its pid."""

    def start(self) -> None:
        if self._pid is not None:
            return
        self._control, far_end = socket.socketpair()
        with far_end:
            try:
                self._pid = self._spawn(far_end)
            except BaseException:
                self._control.close()
                raise

    def launch(self, descriptors: Sequence[int]) -> int | None:
        """Fork a sandbox and return its pid, or `None` if the fork server has died."""
        return self._ask(lambda: socket.send_fds(self._control, [b"."], descriptors))

    def await_ready(self, channel: socket.socket, pid: int) -> None:  # noqa: B027
        """Wait for whatever a new sandbox must do before its calls are timed."""

    def reap(self, pid: int) -> int | None:
        """Wait for a sandbox and return its wait status, or `None` if the fork server has died."""
        return self._ask(lambda: child.send(self._control, pid))

    def _ask(self, send: Callable[[], object]) -> int | None:
        if self._pid is None:
            return None
        try:
            send()
            # Ignore the deadline: an unread answer would be taken for that of the next request.
            with deadline.interrupting_at(None):
                _await_message(self._pid, self._control)
                return self.codec.decode_number(child.receive_bytes(self._control))
        except (EOFError, OSError):
            self.stop()
            return None

    def stop(self) -> None:
        pid, self._pid = self._pid, None
        if pid is not None:
            end_process(pid)
            self._control.close()


class WarmForkServer(ForkServer):
    """A fork of this process, so its children start with torch imported and warm."""

    def __init__(self, function: child.Function) -> None:
        super().__init__()
        self._function = function

    def _spawn(self, far_end: socket.socket) -> int:
        return fork(lambda: child.fork_on_request(self._function, far_end))


def fork(main: Callable[[], NoReturn]) -> int:
    """Run `main` in a fork of this process, and return its pid."""
    child.flush_streams()
    child.end_openmp_threads()
    pid = os.fork()
    if pid == 0:
        try:
            # The parent's streams may be wrappers that write elsewhere than descriptors 1 and 2.
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
            main()
        finally:
            os._exit(1)
    return pid


def end_process(pid: int) -> int:
    """Kill a child of this process, and return its wait status."""
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        os.kill(pid, signal.SIGKILL)
        return os.waitpid(pid, 0)[1]
    return 0


def receive_from(pid: int, channel: socket.socket) -> Any:
    """The next message. Raises `EOFError` if the process dies, even if its socket stays open."""
    _await_message(pid, channel)
    return child.receive(channel)


def _await_message(pid: int, channel: socket.socket) -> None:
    poll = select.poll()
    poll.register(channel, select.POLLIN)
    while not poll.poll(POLL_SECONDS * 1000):
        deadline.check()
        if has_died(pid) and not poll.poll(0):
            raise EOFError


def has_died(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.Error:
        return True


def describe_exit(status: int) -> str:
    """How a process ended, given its wait status."""
    code = os.waitstatus_to_exitcode(status)
    if code >= 0:
        return f"exited with status {code}"
    name = signal.Signals(-code).name if -code <= signal.SIGSYS else f"signal {-code}"
    return f"died with {name}"
