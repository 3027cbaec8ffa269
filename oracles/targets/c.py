"""C and C++ kernels, called through cffi in a worker process whose memory is checked."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from opwitness.errors import OpwitnessError, listing
from opwitness.kernels_c import build, protocol
from opwitness.kernels_c.line_coverage import line_coverage
from opwitness.kernels_c.needed_sources import needed_sources
from opwitness.kernels_c.options import DEFAULTS, BuildOptions
from opwitness.kernels_c.protocol import Placement
from opwitness.kernels_c.toolchain import INSTALL_HINT
from opwitness.model.case import Case, has_alias
from opwitness.model.names import overload_name
from opwitness.model.origin import Command, COrigin
from opwitness.model.schema import Parameter, Schema
from opwitness.model.supported import parse_supported
from opwitness.model.tensor import Tensor
from opwitness.model.trace import FileCoverage
from opwitness.oracles.executor import Capabilities, Executor, Request, Results
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.targets.native_worker import Worker

_PROBE_ARGUMENTS = (Parameter("self", "Tensor"), Parameter("place", "int"))
_READ = Schema("opwitness.probe.read", _PROBE_ARGUMENTS, returns=0)
_UNDEFINED = Schema("opwitness.probe.undefined", _PROBE_ARGUMENTS, returns=0)
_MOST_IN_ONE_STEP = 3  # More sources than this are worth compiling in parallel.


def _repro_steps(
    library: build.Library, options: BuildOptions, sources: Sequence[Path], *, is_guarded: bool
) -> tuple[Command, ...]:
    """The commands that build a repro. Those before the last do not depend on each other."""
    command = (*library.command, "-DOW_GUARDED") if is_guarded else library.command
    c_flags = tuple(options.flags_for(is_cpp=False))
    flags = {each.source: each.flags for each in library.objects}
    is_plain_c = all(each.suffix == ".c" and flags[each] == c_flags for each in sources)
    if is_plain_c and len(sources) <= _MOST_IN_ONE_STEP:
        return ((*command, "repro.c", *map(str, sources), *c_flags, *library.link),)
    objects = [f"{number}.o" for number in range(len(sources))]
    steps = [
        (*command, *flags[source], "-c", str(source), "-o", product)
        for source, product in zip(sources, objects, strict=True)
    ]
    return (*steps, (*command, "repro.c", *objects, *c_flags, *library.link))


class CExecutor(Executor):
    origin: COrigin
    inputs: tuple[Path, ...]  # The user's sources, headers and libraries that the build read.

    def __init__(
        self, source: Path, options: BuildOptions = DEFAULTS, *, sanitized: bool = True
    ) -> None:
        library = self.library = build.build(source, options, sanitized=sanitized)
        self.place, self.options = source.resolve(), options
        self.inputs = library.inputs
        binaries = [library.path, *library.binaries]
        self._worker = Worker(library.path, library.runtimes, binaries, files=library.files)
        self.sandboxes = [self._worker.sandbox]
        entries = [line.partition("\t") for line in self._worker.kernel_names]
        self._names = {overload_name(name): name for name, _, _ in entries}
        try:
            self._choose_checkers()
        finally:
            self.close()
        self.ops = frozenset(self._names) - {_READ.op, _UNDEFINED.op}
        if not self.ops:
            raise OpwitnessError(f"{source} registers no kernel with OW_KERNEL")
        names = [overload_name(name) for name, _, _ in entries]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise OpwitnessError(f"{source} registers two kernels for {twice}")
        self.supported_by_op = {
            overload_name(name): parse_supported(text, name) for name, _, text in entries if text
        }
        needed = needed_sources(library, (self._names[op] for op in self.ops))
        sources = {op: needed[self._names[op]] for op in self.ops}
        files = {op: tuple(map(str, sources[op])) for op in self.ops}
        is_guarded = Placement.GUARDED in self._placements
        steps = {
            op: _repro_steps(library, options, sources[op], is_guarded=is_guarded)
            for op in self.ops
        }
        self.origin = COrigin(steps, files, self._names, is_guarded)

    def _choose_checkers(self) -> None:
        """Choose the memory checkers. Each must first catch a planted fault."""
        library, checkers = self.library, []
        self._placements = Placement(0)
        if library.runtimes and self._sanitizer_catches(_READ, "overflow"):
            checkers.append("ASan")
            self._placements |= Placement.ON_HEAP
        compiled = library.runtimes and library.sources
        if compiled and self._sanitizer_catches(_UNDEFINED, "undefined operation"):
            checkers.append("UBSan")
        if library.has_foreign_code or "ASan" not in checkers:
            if not all(self._catches(_READ, place, Placement.GUARDED) for place in (2, -1)):
                raise OpwitnessError(
                    "a guard page missed a planted overflow, so its silence would mean nothing"
                )
            checkers.append("guard pages")
            self._placements |= Placement.GUARDED
        self.capabilities = Capabilities(
            listing(checkers), plans_outputs=True, gap_byte=COrigin.GAP_BYTE
        )

    def _sanitizer_catches(self, probe: Schema, fault: str) -> bool:
        """Whether the probe is caught. A miss is an error, unless the user's flags cause it."""
        is_caught = self._catches(probe, 2, Placement.ON_HEAP)
        if not is_caught and not self.options.sanitizer_flags:
            cause = f"the sanitizers missed a planted {fault}, so their silence would mean nothing"
            raise OpwitnessError(f"{cause}. {INSTALL_HINT}")
        return is_caught

    def _catches(self, probe: Schema, place: int, placements: Placement) -> bool:
        case = Case(probe.op, ({"self": Tensor.of([1, 2], "float32"), "place": place},))
        [[(outcome,)]] = self._run(probe, [Request([case], (), 60, fill=0)], placements)
        return outcome.status == "memory"

    def can_express(self, case: Case) -> bool:
        return super().can_express(case) and not has_alias(case.first_call)

    def run(self, op: OpSpec, requests: Sequence[Request]) -> Results:
        scratch = op.contract.overwrites if op.contract else ()
        return self._run(op.schema, requests, self._placements, scratch)

    def _run(
        self,
        schema: Schema,
        requests: Sequence[Request],
        placements: Placement,
        scratch: Collection[str] = (),
    ) -> Results:
        encode = partial(protocol.encode_program, schema, scratch)
        return self._worker.run(self._names[schema.op], requests, encode, placements)

    def files_of(self, ops: Iterable[str]) -> list[Path]:
        return list(dict.fromkeys(Path(file) for op in ops for file in self.origin.sources[op]))

    def line_coverage(
        self, ops: Collection[str], blocks: Collection[int]
    ) -> dict[str, FileCoverage]:
        """The lines of the ops' sources, and of the files that those include.

        A header is left out if an op that did not run includes it from a source of its own.
        """
        ran, rest = (set(self.files_of(each)) for each in (self.ops & {*ops}, self.ops - {*ops}))
        objects = self.library.objects
        files = ran.union(*(each.included for each in objects if each.source in ran))
        shared = {file for each in objects if each.source in rest - ran for file in each.included}
        files -= {file for file in shared if file.suffix in build.HEADER_SUFFIXES}
        return line_coverage(self.library.path, blocks, files, self.library.files) if blocks else {}
