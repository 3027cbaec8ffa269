"""A process that loads a library of kernels, apart from torch: through cffi, or under qemu."""

import os
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

import opwitness
from opwitness.kernels_c import protocol, stacks, worker_codec
from opwitness.kernels_c.protocol import Placement
from opwitness.kernels_c.source_files import SourceFiles
from opwitness.model.case import Case
from opwitness.model.outcome import Outcome
from opwitness.model.tensor import Spec
from opwitness.oracles.executor import Request, Results, as_results
from opwitness.oracles.sandbox.codec import PICKLES, Codec
from opwitness.oracles.sandbox.fork_server import ForkServer
from opwitness.oracles.sandbox.process import Batch, Sandbox
from opwitness.oracles.targets.checked_sandbox import CheckedSandbox, sanitizer_environment
from opwitness.oracles.targets.worker_start import (
    MISSING_INSTRUCTION,
    StartingWorker,
    is_illegal_instruction,
)

_WORDS = Codec(worker_codec.encode_request, worker_codec.decode_number, worker_codec.decode_answers)
# Under an emulator, the time limit grows by its own length for so many elements, up to a point.
_EMULATED_ELEMENTS, _MOST_SLOWDOWN = 1000, 20

# What a sandbox gives for a case: the driver's words, bytes and trace, or how the process ended.
_Answer = Outcome | tuple[bytes, bytes, bytes]


def python_environment(runtimes: Sequence[Path]) -> dict[str, str]:
    """For a new interpreter that finds the modules that this one does."""
    folders = [str(Path(opwitness.__file__).parents[1]), *sys.path]
    return sanitizer_environment(runtimes) | {"PYTHONPATH": os.pathsep.join(folders)}


class _WorkerForkServer(ForkServer):
    """A fork server in a new process, since a sanitizer's runtime must be loaded first."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], codec: Codec, hint: str
    ) -> None:
        super().__init__()
        self._command, self._environment, self.codec, self._hint = command, environment, codec, hint
        self.kernel_names: list[str] = []

    def _spawn(self, far_end: socket.socket) -> int:
        worker = StartingWorker(self._command, self._environment, self._control, far_end)
        with worker.ended_on_error():
            worker.await_start()
            self.kernel_names = worker.await_kernels(self._hint).decode().split("\0")[:-1]
        return worker.pid


class Worker:
    """Calls a library's kernels in a sandbox, with the sanitizer `runtimes` loaded.

    Reports name frames in `binaries`, and may quote `files`. `hint` is the advice if the library
    dies as it loads. `emulated` is the command that runs harness/worker.c, for another processor.
    """

    def __init__(
        self,
        library: Path,
        runtimes: Sequence[Path],
        binaries: Sequence[Path],
        hint: str = "",
        files: SourceFiles | None = None,
        emulated: Sequence[str] = (),
    ) -> None:
        if emulated:
            command, environment = [*emulated, str(library)], sanitizer_environment()
            server = _WorkerForkServer(command, environment, _WORDS, MISSING_INSTRUCTION)
        else:
            command = [sys.executable, "-P", "-m", "opwitness.kernels_c.worker", str(library)]
            server = _WorkerForkServer(command, python_environment(runtimes), PICKLES, hint)
        self._is_emulated = bool(emulated)
        self._symbolizer = stacks.Symbolizer(library, binaries, files or SourceFiles())
        self.sandbox = Sandbox(server)
        self._checked = CheckedSandbox(self.sandbox, self._symbolizer, _changed_an_input)
        server.start()
        self.kernel_names = server.kernel_names

    def run(
        self,
        kernel: str,
        requests: Sequence[Request],
        encode: Callable[[Case, Sequence[Spec]], bytes],
        placements: Placement,
    ) -> Results:
        """Run each case once in each of the `placements`."""
        batches = []
        for each in requests:
            shared = kernel.encode(), encode(each.cases[0], each.outputs), each.fill, each.epoch
            payloads = list(map(protocol.encode_payload, each.cases))
            batches.append(Batch(shared, payloads, self._seconds(each), each.memory, each.epoch))
        pairs = zip(requests, self._checked.run(batches, placements, kernel), strict=True)
        return as_results(requests, [list(map(self._interpret, r.cases, a)) for r, a in pairs])

    def _seconds(self, request: Request) -> float:
        if not self._is_emulated:
            return request.seconds
        slowdown = 1 + request.cases[0].elements / _EMULATED_ELEMENTS
        return request.seconds * min(slowdown, _MOST_SLOWDOWN)

    def _interpret(self, case: Case, answer: _Answer) -> Outcome | tuple[Outcome, ...]:
        if isinstance(answer, Outcome):
            if self._is_emulated and is_illegal_instruction(answer.message):
                return replace(answer, message=f"{answer.message}. {MISSING_INSTRUCTION}")
            return answer
        words, data, trace = answer
        outcomes = protocol.decode_reply(case, words, data, self._symbolizer)
        return (replace(outcomes[0], trace=trace), *outcomes[1:]) if trace else outcomes


def _changed_an_input(answer: tuple[bytes, bytes, bytes]) -> bool:
    return protocol.changed_an_input(answer[0])
