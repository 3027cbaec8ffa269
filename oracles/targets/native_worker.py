"""A process that loads a library of kernels through cffi, apart from torch."""

import os
import re
import select
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any

from msgspec.structs import replace

import opwitness
from opwitness.errors import OpwitnessError
from opwitness.kernels_c import asan_start, protocol, sanitizer_log, stacks
from opwitness.kernels_c.protocol import Placement
from opwitness.kernels_c.source_files import SourceFiles
from opwitness.kernels_c.toolchain import INSTALL_HINT
from opwitness.model.case import Case
from opwitness.model.outcome import Outcome
from opwitness.model.problem import NULL
from opwitness.model.tensor import Spec
from opwitness.oracles.executor import Request, Results, as_results
from opwitness.oracles.sandbox.fork_server import ForkServer
from opwitness.oracles.sandbox.process import Batch, Sandbox
from opwitness.system import child

# Python never frees everything, so leaks are off. We symbolize afterwards, once per stack.
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": (
        "detect_leaks=0:symbolize=0:print_legend=0:color=never:handle_abort=1:handle_sigill=1:"
        "handle_sigtrap=1:redzone=64:quarantine_size_mb=8:malloc_context_size=8:"
        "allocator_may_return_null=1"
    ),
    "UBSAN_OPTIONS": "print_stacktrace=1:symbolize=0:color=never",
}
START_SECONDS = 30.0  # For the interpreter to start, and again for the library to load.
_LOG_BYTES = 16_384

# What a sandbox gives for a case: the driver's words, bytes and trace, or how the process ended.
_Answer = Outcome | tuple[bytes, bytes, bytes]


class _WorkerForkServer(ForkServer):
    """A fork server in a new interpreter, since a sanitizer's runtime must be loaded first."""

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
                self._await(log, is_loading=False)
                self.kernel_names = self._await(log, is_loading=True)
            except BaseException:
                os.killpg(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                raise
        return pid

    def _await(self, log: IO[bytes], *, is_loading: bool) -> Any:
        """The worker's next message. It sends one before it loads the library, and one after."""
        self._control.settimeout(START_SECONDS)
        try:
            if not is_loading:
                self._await_asan(log)
            return child.receive(self._control)
        except TimeoutError:
            how = f"stalled for {START_SECONDS:g} s"
            advice = "A constructor or a static initializer has not returned." if is_loading else ""
        except (EOFError, ConnectionError):
            how, advice = "died", self._hint if is_loading else ""
        finally:
            self._control.settimeout(None)
        said = _end_of_log(log)
        if re.search(r"lib(a|ub)san\S* .*(cannot be preloaded|cannot open)", said):
            advice = INSTALL_HINT
        stage = "while it loaded the kernels" if is_loading else "before it loaded the kernels"
        lines = (
            f"the kernels' worker did not start: it {how} {stage}.",
            *said.splitlines(),
            advice,
        )
        raise OpwitnessError(*filter(None, lines))

    def _await_asan(self, log: IO[bytes]) -> None:
        """Watch the log until the worker speaks or dies. An ASan that loops would do neither."""
        poll, end = select.poll(), time.monotonic() + START_SECONDS
        poll.register(self._control, select.POLLIN)
        while True:
            is_ready = poll.poll(asan_start.POLL_SECONDS * 1000)
            asan_start.require_no_failure(log)
            if is_ready:
                return
            if time.monotonic() > end:
                raise TimeoutError


def _end_of_log(log: IO[bytes]) -> str:
    size = os.fstat(log.fileno()).st_size
    text = os.pread(log.fileno(), _LOG_BYTES, max(size - _LOG_BYTES, 0)).decode(errors="replace")
    report = sanitizer_log.parse_report(text)
    return report.summary if report else "\n".join(text.splitlines()[-3:])


class Worker:
    """Calls a library's kernels in a sandbox, with the sanitizer `runtimes` preloaded.

    Reports name frames in `binaries`, and may quote `files`. `hint` is the advice if the library
    dies as it loads.
    """

    def __init__(
        self,
        library: Path,
        runtimes: Sequence[Path],
        binaries: Sequence[Path],
        hint: str = "",
        files: SourceFiles | None = None,
    ) -> None:
        server = _WorkerForkServer(library, runtimes, hint)
        self._symbolizer = stacks.Symbolizer(library, binaries, files or SourceFiles())
        self.sandbox = Sandbox(server)
        server.start()
        self.kernel_names = [name.decode() for name in server.kernel_names]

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
            program = encode(each.cases[0], each.outputs)
            shared = kernel.encode(), program, each.fill, each.epoch, int(placements)
            payloads = list(map(protocol.encode_payload, each.cases))
            batches.append(Batch(shared, payloads, each.seconds, each.memory))
        results = self.sandbox.run(batches)
        if Placement.FLUSH_END in placements:
            results = list(map(partial(self._without_misalignment, placements), batches, results))
        if Placement.ON_HEAP | Placement.GUARDED in placements:
            results = list(map(self._as_asan_reports, batches, results))
        pairs = zip(requests, results, strict=True)
        return as_results(requests, [list(map(self._interpret, r.cases, a)) for r, a in pairs])

    def _without_misalignment(
        self, placements: Placement, batch: Batch, answers: list[_Answer]
    ) -> list[_Answer]:
        """Retry a crash with aligned buffers, since a kernel may rely on alignment."""
        at = next((at for at, each in enumerate(answers) if _is_crash(each)), None)
        if at is None or _touched_guard(answers[at]):
            return answers
        (flush,) = self._rerun(batch._replace(items=[batch.items[at]]), Placement.FLUSH_END)
        if _touched_guard(flush):  # What it read past an end led to the crash.
            return [*answers[:at], flush, *answers[at + 1 :]]
        if not _is_crash(flush):
            return answers
        return self._rerun(batch, placements & ~Placement.FLUSH_END | Placement.ALIGNED_END)

    def _as_asan_reports(self, batch: Batch, answers: list[_Answer]) -> list[_Answer]:
        """Retry a touch of a guard page under ASan alone, which can give the file and line."""
        at = next((at for at, each in enumerate(answers) if _touched_guard(each)), None)
        if at is None:
            return answers
        (alone,) = self._rerun(batch._replace(items=[batch.items[at]]), Placement.ON_HEAP)
        self.sandbox.stop()  # Code that ASan does not see may have damaged the heap.
        if isinstance(alone, Outcome):
            is_better = self._explain(alone).site is not None
        else:
            is_better = protocol.changed_an_input(alone[0])
        return [*answers[:at], alone, *answers[at + 1 :]] if is_better else answers

    def _rerun(self, batch: Batch, placements: Placement) -> list[_Answer]:
        assert isinstance(batch.shared, tuple)
        shared = (*batch.shared[:-1], int(placements))
        return self.sandbox.run([batch._replace(shared=shared)])[0]

    def _interpret(self, case: Case, answer: _Answer) -> Outcome | tuple[Outcome, ...]:
        if isinstance(answer, Outcome):
            return self._explain(answer)
        words, data, trace = answer
        outcomes = protocol.decode_reply(case, words, data, self._symbolizer)
        return (replace(outcomes[0], trace=trace), *outcomes[1:]) if trace else outcomes

    def _explain(self, death: Outcome) -> Outcome:
        report = sanitizer_log.parse_report(death.log)
        if report is None:
            return death
        stack = self._symbolizer.stack(report.frames)
        site, log = stacks.blamed_site(stack), [report.summary, *stacks.format_stack(stack)]
        freed, allocated = map(self._symbolizer.stack, (report.freed, report.allocated))
        lines = site.lines
        for heading, frames in (("It was freed", freed), ("It was allocated", allocated)):
            if any(not frame.is_support for frame in frames):  # Else it is a tensor of ours.
                log += [heading, *stacks.format_stack(frames)]
                lines += stacks.blamed_site(frames).lines[:1]
        return Outcome(
            "memory" if report.is_memory_error else "crash",
            message=f"{report.summary} at {site.place}" if site.place else report.summary,
            site=site.place,
            function=site.function,
            lines=lines,
            pointer=NULL if report.is_null else stacks.allocation_of(allocated, stack),
            log="\n".join(log),
        )


def _is_crash(answer: _Answer) -> bool:
    return isinstance(answer, Outcome) and answer.status == "crash"


def _touched_guard(answer: _Answer) -> bool:
    report = sanitizer_log.parse_report(answer.log) if isinstance(answer, Outcome) else None
    return report is not None and report.touched_guard
