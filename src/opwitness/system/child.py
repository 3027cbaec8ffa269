"""The code that runs inside fork servers and sandboxes, and the messages that they exchange.

It uses only the standard library, because the worker under ASan imports it too.
"""

import contextlib
import ctypes
import faulthandler
import io
import mmap
import os
import pickle
import resource
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from opwitness.system.growth import GrowthWatch

PROGRESS_BYTES = 24
# The state of a call. If the parent marks it overdue and it still returns, the child repeats it.
ON_TIME, OVERDUE, REPEATING = range(3)

_LENGTH = struct.Struct("Q")
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAX_MESSAGE_BYTES = 1 << 34
_IONBF = 2
_OMP_PAUSE_SOFT = 1

Function = Callable[[Any, Any], object]


def send(channel: socket.socket, message: object) -> None:
    send_bytes(channel, pickle.dumps(message, pickle.HIGHEST_PROTOCOL))


def send_bytes(channel: socket.socket, body: bytes) -> None:
    channel.sendall(_LENGTH.pack(len(body)) + body)


def receive(channel: socket.socket) -> Any:
    """The next message; raises `EOFError` if the other end is gone."""
    return pickle.loads(receive_bytes(channel))


def receive_bytes(channel: socket.socket) -> bytes:
    (length,) = _LENGTH.unpack(_read(channel, _LENGTH.size))
    if length > _MAX_MESSAGE_BYTES:
        raise EOFError
    return _read(channel, length)


def _read(channel: socket.socket, length: int) -> bytes:
    data = b""
    while len(data) < length:
        part = channel.recv(length - len(data), socket.MSG_WAITALL)
        if not part:
            raise EOFError
        data += part
    return data


def open_progress(descriptor: int) -> memoryview:
    """Map three integers shared with the parent: the current batch, its item, and their state."""
    return memoryview(mmap.mmap(descriptor, PROGRESS_BYTES)).cast("q")


def follow_parent() -> None:
    """Die with the parent, and leave it to the parent to handle Ctrl-C."""
    parent = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def flush_streams() -> None:
    """Flush Python's and C's buffers, which a fork would copy and a redirection would misdirect."""
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    ctypes.CDLL(None).fflush(None)


def thread_ids() -> set[str]:
    return {each.name for each in Path("/proc/self/task").iterdir()}


def end_openmp_threads() -> None:
    """End OpenMP's threads, which a fork would wait for forever. They restart when needed."""
    pause = getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
    # With a single thread there are none to end, even if OpenMP in a fork believes there are.
    if pause and len(thread_ids()) > 1:
        pause(_OMP_PAUSE_SOFT)


def keep_freed_memory() -> None:
    """Stop glibc from returning memory at once; faulting it in again costs more than a case."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 16 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)


@contextlib.contextmanager
def memory_limit(more_bytes: int) -> Iterator[None]:
    """Inside the block, allocations fail once the process has grown by `more_bytes`."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    held = int(Path("/proc/self/statm").read_text().split()[5]) * mmap.PAGESIZE
    limits = [each for each in (held + more_bytes, *before) if each != resource.RLIM_INFINITY]
    resource.setrlimit(resource.RLIMIT_DATA, (min(limits), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def fork_on_request(function: Function, control: socket.socket) -> NoReturn:
    """Act as a fork server: a warm, idle process whose forks run `function`.

    After a fork, a process must copy each page that it writes. So an idle one does the forking.
    """
    fork_and_load(lambda _: function, control)


def fork_and_load(load: Callable[[socket.socket], Function], control: socket.socket) -> NoReturn:
    """Act as a fork server whose forks each get their function by calling `load(channel)`."""
    try:
        follow_parent()
        # If the target ignores or handles SIGCHLD, we could lose our children's exit statuses.
        theirs = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        while descriptors := socket.recv_fds(control, 1, 4)[1]:
            pid = os.fork()
            if pid == 0:
                control.close()
                signal.signal(signal.SIGCHLD, theirs or signal.SIG_DFL)
                _serve(load, *descriptors)
            for descriptor in descriptors:
                os.close(descriptor)
            send(control, pid)
            # Reap only on request, so that the pid is not reused while its owner may signal it.
            receive(control)
            send(control, os.waitpid(pid, 0)[1])
    finally:
        os._exit(0)


def _serve(
    load: Callable[[socket.socket], Function], channel: int, progress: int, results: int, log: int
) -> NoReturn:
    """Answer requests, each a list of `(shared, items)` batches, with `function(shared, item)`.

    Each batch's answers are appended to the file `results`, where they survive our death, and the
    parent is woken only at the end: switching processes costs more than most calls.
    """
    try:
        follow_parent()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.disable()  # It would write to a descriptor of the parent's.
        _print_to(log)
        position = open_progress(progress)
        connection = socket.socket(fileno=channel)
        output = os.fdopen(results, "wb")
        function, growth = load(connection), GrowthWatch()
        while True:
            send(connection, _answer(function, receive(connection), position, output, growth))
    except EOFError:
        os._exit(0)
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="replace"))
    finally:
        os._exit(1)


def _print_to(log: int) -> None:
    """Redirect the standard streams, to keep kernels away from the user's terminal."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # Turn off buffering, or a kernel's last output would be lost when it dies.
    libc = ctypes.CDLL(None)
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _IONBF, 0)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.closed:
            stream.reconfigure(line_buffering=True)


def _answer(
    function: Function,
    request: list[tuple[object, list[object]]],
    position: memoryview,
    output: io.BufferedWriter,
    growth: GrowthWatch,
) -> int:
    """Run one request and return 0. If calls leak too much, stop early and return the bytes."""
    me, leaked = os.getpid(), 0
    inputs = [items for _, items in request]  # What they share may gain state that cannot pickle.
    for position[0], (shared, items) in enumerate(request):
        answers = []
        for position[1], item in enumerate(items):
            answers.append(function(shared, item))
            if position[2] == OVERDUE and os.getpid() == me:
                position[2] = REPEATING
                function(shared, item)
                position[2] = ON_TIME
            if os.getpid() != me:  # A kernel forked, and this is its child.
                os._exit(0)
            if leaked := growth.leaked(inputs, answers):
                break
        output.write(pickle.dumps(answers, pickle.HIGHEST_PROTOCOL))
        output.flush()
        if leaked:
            break
    return leaked
