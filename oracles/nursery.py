"""The parent's handle on a nursery: a warm process that forks sandboxes on request."""

import os
import signal
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from opwitness.system import child


class Nursery(ABC):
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
            self._pid = self._spawn(far_end)

    def launch(self, descriptors: Sequence[int]) -> int:
        socket.send_fds(self._control, [b"."], descriptors)
        return int(child.receive(self._control))

    def reap(self, pid: int) -> int:
        """Wait for the child, and return its wait status."""
        child.send(self._control, pid)
        return int(child.receive(self._control))

    def stop(self) -> None:
        pid, self._pid = self._pid, None
        if pid is not None:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            self._control.close()


class ForkedNursery(Nursery):
    """A fork of this process, so its children start with torch imported and warm."""

    def __init__(self, function: Callable[[Any, Any], object]) -> None:
        super().__init__()
        self._function = function

    def _spawn(self, far_end: socket.socket) -> int:
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        if pid == 0:
            # The parent's streams may be wrappers that write elsewhere than descriptors 1 and 2.
            sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
            child.fork_on_request(self._function, far_end)
        return pid
