"""A process that loads a library of kernels through cffi, apart from torch."""

import os
import socket
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

import opwitness
from opwitness.errors import OpwitnessError
from opwitness.kernels_c import protocol, sanitizer_log
from opwitness.model.case import Case
from opwitness.model.huge import memory_for
from opwitness.model.outcome import Outcome
from opwitness.oracles.isolation import Batch, Sandbox, per_call
from opwitness.oracles.nursery import Nursery
from opwitness.oracles.targets.base import Request
from opwitness.system import child

# Python never frees everything, so leaks are off. We symbolize afterwards, once per stack.
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": (
        "detect_leaks=0:symbolize=0:print_legend=0:color=never:handle_abort=1:handle_sigill=1:"
        "handle_sigtrap=1:redzone=64:quarantine_size_mb=8:malloc_context_size=0:"
        "allocator_may_return_null=1"
    ),
    "UBSAN_OPTIONS": "print_stacktrace=1:symbolize=0:color=never",
}


class _WorkerNursery(Nursery):
    """A new interpreter, since a sanitizer's runtime must be loaded before anything else."""

    def __init__(self, library: Path, runtimes: Sequence[Path], hint: str) -> None:
        super().__init__()
        self._library, self._runtimes, self._hint = library, runtimes, hint
        self.kernel_names: list[bytes] = []

    def _spawn(self, far_end: socket.socket) -> int:
        environment = {
            name: value for name, value in os.environ.items() if name not in _SANITIZER_OPTIONS
        }
        environment["PYTHONPATH"] = os.pathsep.join(
            [str(Path(opwitness.__file__).parents[1]), *sys.path]
        )
        if self._runtimes:
            environment |= _SANITIZER_OPTIONS | {"LD_PRELOAD": ":".join(map(str, self._runtimes))}
        module = [sys.executable, "-P", "-m", "opwitness.kernels_c.worker"]
        command = [*module, str(self._library), str(far_end.fileno())]
        far_end.set_inheritable(True)
        with tempfile.TemporaryFile() as log:
            redirections = [(os.POSIX_SPAWN_DUP2, log.fileno(), stream) for stream in (1, 2)]
            # In its own group, so that Ctrl-C cannot reach it before it ignores that.
            pid = os.posix_spawn(
                command[0], command, environment, file_actions=redirections, setpgroup=0
            )
            far_end.close()
            try:
                self.kernel_names = child.receive(self._control)
            except EOFError:
                os.waitpid(pid, 0)
                log.seek(0)
                said = "\n".join(log.read().decode(errors="replace").splitlines()[-3:])
                raise OpwitnessError(
                    f"the kernels' worker did not start:\n{said}\n{self._hint}".strip()
                ) from None
        return pid


class Worker:
    """`runtimes` are preloaded. `sources` are the libraries whose frames a report should name."""

    def __init__(
        self, library: Path, runtimes: Sequence[Path], sources: Sequence[Path], hint: str
    ) -> None:
        nursery = _WorkerNursery(library, runtimes, hint)
        self._sources = tuple(sources)
        self.sandbox = Sandbox(nursery)
        nursery.start()
        self.kernel_names = [name.decode() for name in nursery.kernel_names]

    def run(
        self,
        kernel: str,
        requests: Sequence[Request],
        encode: Callable[[Request], bytes],
        fill: int,
    ) -> list[list[tuple[Outcome, ...]]]:
        batches = [
            Batch(
                (kernel.encode(), encode(each), fill, each.epoch),
                list(map(protocol.encode_payload, each.cases)),
                each.seconds,
                memory_for(each.cases[0].calls[0]),
            )
            for each in requests
        ]
        return [
            [
                per_call(self._interpret(case, answer), len(case.calls))
                for case, answer in zip(request.cases, answers, strict=True)
            ]
            for request, answers in zip(requests, self.sandbox.run(batches), strict=True)
        ]

    def _interpret(
        self, case: Case, result: Outcome | tuple[bytes, bytes, bytes]
    ) -> Outcome | tuple[Outcome, ...]:
        if not isinstance(result, Outcome):
            words, data, trace = result
            outcomes = protocol.decode_reply(case, words, data)
            return (replace(outcomes[0], trace=trace), *outcomes[1:]) if trace else outcomes
        report = sanitizer_log.parse_report(result.log)
        if report is None:
            return result
        stack = sanitizer_log.kernel_stack(report, self._sources)
        site = sanitizer_log.crash_site(stack)
        frames = [f"  in {frame.function}, {frame.place}" for frame in stack]
        return Outcome(
            "memory" if report.is_memory_error else "crash",
            message=f"{report.summary} at {site}" if site else report.summary,
            site=site,
            log="\n".join([report.summary, *frames]),
        )
