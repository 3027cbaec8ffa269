"""C kernels, built with ASan and UBSan and called through cffi in a worker process."""

import os
import socket
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import opwitness
from opwitness.errors import OpwitnessError
from opwitness.kernels_c import build, protocol, sanitizer_log
from opwitness.model.case import Case, has_alias
from opwitness.model.names import overload_name
from opwitness.model.origin import COrigin
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Tensor
from opwitness.oracles.isolation import Batch, Sandbox, per_call
from opwitness.oracles.nursery import Nursery
from opwitness.oracles.targets.base import Kernels, Request
from opwitness.system import child

_PROBE = Schema("opwitness.probe.overflow", (Parameter("self", "Tensor"),), returns=0)

# Python never frees everything, so leaks are off. We symbolize afterwards, once per stack.
_ASAN_OPTIONS = (
    "detect_leaks=0:symbolize=0:print_legend=0:color=never:handle_abort=1:handle_sigill=1:"
    "redzone=64:quarantine_size_mb=8:malloc_context_size=0:allocator_may_return_null=1"
)
_UBSAN_OPTIONS = "print_stacktrace=1:symbolize=0:color=never"


class _SanitizedNursery(Nursery):
    """A new interpreter, since the ASan runtime must be loaded before anything else."""

    def __init__(self, library: build.Library) -> None:
        super().__init__()
        self._library = library
        self.kernel_names: list[bytes] = []

    def _spawn(self, far_end: socket.socket) -> int:
        environment = {
            **os.environ,
            "LD_PRELOAD": str(self._library.asan_runtime),
            "ASAN_OPTIONS": _ASAN_OPTIONS,
            "UBSAN_OPTIONS": _UBSAN_OPTIONS,
            "PYTHONPATH": os.pathsep.join([str(Path(opwitness.__file__).parents[1]), *sys.path]),
        }
        module = [sys.executable, "-P", "-m", "opwitness.kernels_c.worker"]
        command = [*module, str(self._library.path), str(far_end.fileno())]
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
                cause = f"the sanitized worker did not start:\n{said}\n{build.INSTALL_HINT}"
                raise OpwitnessError(cause) from None
        return pid


def _files_for(name: bytes, texts: dict[str, bytes]) -> tuple[str, ...]:
    """Leaves out the files of other kernels, which would only slow a repro's build."""
    own = [path for path, text in texts.items() if b'"%s"' % name in text]
    shared = [path for path, text in texts.items() if b"_KERNEL(" not in text]
    return tuple(dict.fromkeys(own + shared if own else texts))


class CKernels(Kernels):
    plans_outputs = True
    gap_byte = 0x6D  # OW_GAP_BYTE

    def __init__(self, source: Path) -> None:
        self._library = build.build(source)
        nursery = _SanitizedNursery(self._library)
        self._sandbox = Sandbox(nursery)
        try:
            nursery.start()
            self._names = {overload_name(name.decode()): name for name in nursery.kernel_names}
            self._prove_that_asan_detects()
        finally:
            self.close()
        self.ops = frozenset(self._names) - {_PROBE.op}
        if not self.ops:
            raise OpwitnessError(f"{source} registers no kernel with OW_KERNEL")
        command = (*build.compiler(), *build.SANITIZED, f"-I{build.INCLUDE}")
        texts = {str(path): path.read_bytes() for path in self._library.sources}
        self.origin = COrigin(command, {op: _files_for(self._names[op], texts) for op in self.ops})

    def _prove_that_asan_detects(self) -> None:
        case = Case(_PROBE.op, ({"self": Tensor.of([1, 2], "float32")},))
        [[(outcome,)]] = self.run(_PROBE, [Request([case], (), seconds=60)], 0)
        if outcome.status != "memory":
            cause = "AddressSanitizer missed a planted overflow, so its silence would mean nothing"
            raise OpwitnessError(f"{cause}. {build.INSTALL_HINT}")

    def can_express(self, case: Case) -> bool:
        return not has_alias(case.calls[0])

    def run(
        self, schema: Schema, requests: Sequence[Request], fill: int
    ) -> list[list[tuple[Outcome, ...]]]:
        batches = [
            Batch(
                (self._names[schema.op], protocol.encode_program(schema, cases[0], outputs), fill),
                [protocol.encode_payload(case) for case in cases],
                seconds,
            )
            for cases, outputs, seconds in requests
        ]
        return [
            [
                per_call(self._interpret(case, answer), len(case.calls))
                for case, answer in zip(request.cases, answers, strict=True)
            ]
            for request, answers in zip(requests, self._sandbox.run(batches), strict=True)
        ]

    def _interpret(self, case: Case, result: Any) -> Outcome | tuple[Outcome, ...]:
        if not isinstance(result, Outcome):
            return protocol.decode_reply(case, *result)
        report = sanitizer_log.parse_report(result.log)
        if report is None:
            return result
        stack = sanitizer_log.kernel_stack(report, self._library.path)
        site = sanitizer_log.crash_site(stack)
        frames = [f"  in {frame.function}, {frame.place}" for frame in stack]
        return Outcome(
            "memory" if report.is_memory_error else "crash",
            message=f"{report.summary} at {site}" if site else report.summary,
            site=site,
            log="\n".join([report.summary, *frames]),
        )

    def restart(self) -> None:
        self._sandbox.stop()

    def close(self) -> None:
        self._sandbox.close()
