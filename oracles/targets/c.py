"""C and C++ kernels, called in a worker process whose memory is checked."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import build, protocol
from opwitness.kernels_c.architectures import without_sve
from opwitness.kernels_c.compiling import Object
from opwitness.kernels_c.line_coverage import line_coverage
from opwitness.kernels_c.needed_sources import needed_sources
from opwitness.kernels_c.options import DEFAULTS, BuildOptions
from opwitness.kernels_c.protocol import Placement
from opwitness.kernels_c.untraced import untraced_copy
from opwitness.kernels_c.vector_code import may_use_sve
from opwitness.model.case import Case, has_alias
from opwitness.model.limits import VECTOR_BITS
from opwitness.model.names import overload_name
from opwitness.model.origin import BuiltObject, Command, COrigin
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import parse_supported
from opwitness.model.trace import FileCoverage
from opwitness.oracles.executor import Capabilities, Executor, Request, Results
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.targets.checkers import READ, UNDEFINED, choose_checkers
from opwitness.oracles.targets.native_worker import Worker

_EMULATED_SIZE_ODDS = (1, 1, 0.3)  # One long case may take an emulator seconds.
_MOST_IN_ONE_STEP = 3  # More sources than this are worth compiling in parallel.


def _repro_steps(
    library: build.Library, options: BuildOptions, sources: Sequence[Path], *, is_guarded: bool
) -> tuple[Command, ...]:
    """The commands that build a repro. Those before the last do not depend on each other."""
    command, c_flags = library.command, tuple(options.flags_for(is_cpp=False))
    guards: Command = ("-DOW_GUARDED",) if is_guarded else ()
    if is_guarded and sources:
        guards += ("-DOW_WRAPS_HEAP", build.WRAP_MALLOC)
        if any(each.suffix in build.CPP_SUFFIXES for each in sources):
            guards += (build.WRAP_NEW,)
    flags = {each.source: each.flags for each in library.objects}
    is_plain_c = all(each.suffix == ".c" and flags[each] == c_flags for each in sources)
    if is_plain_c and len(sources) <= _MOST_IN_ONE_STEP:
        return ((*command, *guards, "repro.c", *map(str, sources), *c_flags, *library.link),)
    objects = [f"{number}.o" for number in range(len(sources))]
    steps = [
        (*command, *flags[source], "-c", str(source), "-o", product)
        for source, product in zip(sources, objects, strict=True)
    ]
    return (*steps, (*command, *guards, "repro.c", *objects, *c_flags, *library.link))


def built_objects(objects: Iterable[Object]) -> dict[str, BuiltObject]:
    """What a repro needs in order to reuse these, by their sources."""
    return {str(each.source): BuiltObject(each.path.name, each.digest) for each in objects}


class CExecutor(Executor):
    origin: COrigin

    def __init__(
        self, source: Path, options: BuildOptions = DEFAULTS, *, sanitized: bool = True
    ) -> None:
        library = self.library = build.build(source, options, sanitized=sanitized)
        self.place, self.options = source.resolve(), options
        binaries = [library.path, *library.binaries]
        own_code = [*(each.path for each in library.objects), *library.linked, *library.binaries]
        self._has_sve = options.arch == "aarch64" and may_use_sve(own_code)
        emulated: tuple[str, ...] = ()
        if library.worker:
            # Two copies of the kernels would both register with a shared library.
            is_whole = library.sources and not library.binaries
            untraced = untraced_copy(library.path, options.arch) if is_whole else library.path
            binaries.append(untraced)
            emulated = (*library.runner, str(library.worker), str(untraced))
        if options.arch == "aarch64" and not (self._has_sve or options.runner):
            emulated = without_sve(emulated)
        self._worker = Worker(
            library.path, library.runtimes, binaries, files=library.files, emulated=emulated
        )
        self.sandboxes = [self._worker.sandbox]
        entries = [line.partition("\t") for line in self._worker.kernel_names]
        self._names = {overload_name(name): name for name, _, _ in entries}
        try:
            checker, self._placements = choose_checkers(
                library, options, self._probe, needs_guards=library.has_unchecked_code
            )
        finally:
            self.close()
        self.capabilities = Capabilities(
            checker,
            plans_outputs=True,
            gap_byte=COrigin.GAP_BYTE,
            # An emulator keeps a record of every page that is reserved, used or not.
            takes_any_size=not options.arch,
            arch=options.arch,
        )
        self.ops = frozenset(self._names) - {READ.op, UNDEFINED.op}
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
        built = built_objects(library.objects)
        self.origin = COrigin(steps, files, self._names, is_guarded, built, library.runner)

    @property
    def space(self) -> SearchSpace:
        space = replace(super().space, vector_bits=VECTOR_BITS if self._has_sve else ())
        return replace(space, size_odds=_EMULATED_SIZE_ODDS) if self.options.arch else space

    def _probe(self, probe: Schema, case: Case, placements: Placement) -> Outcome:
        [[(outcome,)]] = self._run(probe, [Request([case], (), 60, fill=0)], placements)
        return outcome

    def can_express(self, case: Case) -> bool:
        if not self.capabilities.takes_any_size and case.is_vast:
            return False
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
