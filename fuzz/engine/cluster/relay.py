"""Runs inside a Dask worker, and hands each task to a job process. It imports no torch."""

import socket
import subprocess
import sys
import threading
from concurrent.futures import BrokenExecutor

from opwitness.system import child, environment

_JOB_MODULE = "opwitness.fuzz.engine.cluster.job_process"

_processes: dict[tuple[str, int], tuple[subprocess.Popen[bytes], socket.socket]] = {}


def perform(token: str, shipment: bytes, request: bytes) -> bytes:
    """Run a task in this thread's job process. If that has exited, try once more in a new one."""
    key = token, threading.get_ident()
    for _ in range(2):
        try:
            return _ask(key, shipment, request)
        except (EOFError, OSError):
            _stop(key)
    raise BrokenExecutor(f"a job on {socket.gethostname()} was killed")


def _ask(key: tuple[str, int], shipment: bytes, request: bytes) -> bytes:
    if key not in _processes:
        channel, far_end = socket.socketpair()
        with far_end:
            command = [sys.executable, "-P", "-m", _JOB_MODULE, str(far_end.fileno())]
            process = subprocess.Popen(
                command, pass_fds=[far_end.fileno()], env=environment.for_running_cases()
            )
        _processes[key] = process, channel
        child.send(channel, shipment)
    child.send(_processes[key][1], request)
    answer: bytes = child.receive(_processes[key][1])
    return answer


def _stop(key: tuple[str, int]) -> None:
    if key in _processes:
        process, channel = _processes.pop(key)
        channel.close()
        try:
            process.wait(2)  # Long enough for an idle one to remove its files.
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def stop_all(tokens: list[str]) -> None:
    for key in [key for key in list(_processes) if key[0] in tokens]:
        _stop(key)
