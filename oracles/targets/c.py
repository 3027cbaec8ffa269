"""C kernels, built with ASan and UBSan and called through cffi in a worker process."""

from collections.abc import Sequence
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import build, protocol
from opwitness.model.case import Case, has_alias
from opwitness.model.names import overload_name
from opwitness.model.origin import COrigin
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Tensor
from opwitness.oracles.targets.base import Kernels, Request
from opwitness.oracles.targets.native import Worker

_PROBE = Schema("opwitness.probe.overflow", (Parameter("self", "Tensor"),), returns=0)


def _files_for(name: str, texts: dict[str, bytes]) -> tuple[str, ...]:
    """Leaves out the files of other kernels, which would only slow a repro's build."""
    own = [path for path, text in texts.items() if f'"{name}"'.encode() in text]
    shared = [path for path, text in texts.items() if b"_KERNEL(" not in text]
    return tuple(dict.fromkeys(own + shared if own else texts))


class CKernels(Kernels):
    plans_outputs = True
    gap_byte = 0x6D  # OW_GAP_BYTE

    def __init__(self, source: Path, *, sanitized: bool = True) -> None:
        library = build.build(source, sanitized=sanitized)
        self._worker = Worker(library.path, library.runtimes, [library.path], build.INSTALL_HINT)
        self._names = {overload_name(name): name for name in self._worker.kernel_names}
        try:
            self._prove_that_overflows_show()
        finally:
            self.close()
        self.ops = frozenset(self._names) - {_PROBE.op}
        if not self.ops:
            raise OpwitnessError(f"{source} registers no kernel with OW_KERNEL")
        command = (*build.compiler(), *build.SANITIZED, f"-I{build.INCLUDE}")
        texts = {str(path): path.read_bytes() for path in library.sources}
        self.origin = COrigin(command, {op: _files_for(self._names[op], texts) for op in self.ops})

    def _prove_that_overflows_show(self) -> None:
        case = Case(_PROBE.op, ({"self": Tensor.of([1, 2], "float32")},))
        [[(outcome,)]] = self.run(_PROBE, [Request([case], (), seconds=60)], 0)
        if outcome.status != "memory":
            cause = (
                "the memory checker missed a planted overflow, so its silence would mean nothing"
            )
            raise OpwitnessError(f"{cause}. {build.INSTALL_HINT}")

    def can_express(self, case: Case) -> bool:
        return not has_alias(case.calls[0])

    def run(
        self, schema: Schema, requests: Sequence[Request], fill: int
    ) -> list[list[tuple[Outcome, ...]]]:
        def encode(request: Request) -> bytes:
            return protocol.encode_program(schema, request.cases[0], request.outputs)

        return self._worker.run(self._names[schema.op], requests, encode, fill)

    def restart(self) -> None:
        self._worker.sandbox.stop()

    def close(self) -> None:
        self._worker.sandbox.close()
