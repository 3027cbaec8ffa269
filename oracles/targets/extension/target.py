"""Builds a PyTorch extension, and makes a target of it."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch
from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import build, prebuilt, toolchain
from opwitness.kernels_c.line_coverage import line_coverage
from opwitness.kernels_c.linking import is_shared_library
from opwitness.kernels_c.options import BuildOptions
from opwitness.kernels_c.protocol import Placement
from opwitness.kernels_c.stacks import Symbolizer
from opwitness.kernels_c.toolchain import mentions
from opwitness.kernels_c.torch_harness import MODULE_NAME, TorchHarness
from opwitness.model.case import Args, Case
from opwitness.model.outcome import Outcome
from opwitness.model.paths import KERNEL, ExecutionPath
from opwitness.model.schema import Schema
from opwitness.model.supported import parse_supported
from opwitness.model.trace import FileCoverage
from opwitness.oracles.executor import (
    Capabilities,
    Executor,
    Host,
    Request,
    Results,
    as_batch,
    as_results,
)
from opwitness.oracles.loading.imports import NO_IMPORTS, Imports
from opwitness.oracles.op_spec import Function, OpSpec
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.fake_calls import warm_up
from opwitness.oracles.pytorch.result_reuse import call_checking_reuse
from opwitness.oracles.pytorch.tensors import Memory
from opwitness.oracles.sandbox.process import Sandbox
from opwitness.oracles.targets import declared
from opwitness.oracles.targets.checked_sandbox import CheckedSandbox
from opwitness.oracles.targets.checkers import choose_checkers
from opwitness.oracles.targets.extension.checked_calls import load_checked, run_probe
from opwitness.oracles.targets.extension.contents import Binaries
from opwitness.oracles.targets.extension.host import Extension, HostedSandbox, fork_server_for
from opwitness.oracles.targets.extension.loading import TORCH
from opwitness.oracles.targets.extension.process import start_process
from opwitness.oracles.targets.extension.recipe import repro_recipe
from opwitness.oracles.targets.target import Target


def build_extension(place: str, options: BuildOptions) -> Extension:
    path = Path(place).expanduser()
    if path.exists():
        start_process(
            toolchain.sanitizer_runtimes(toolchain.compiler(options.compiler), with_cpp=True)
        )
    is_named = any(MODULE_NAME in each for each in (*options.defines, *options.flags))
    module = re.sub(r"\W|^(?=\d)", "_", path.resolve().name.partition(".")[0], flags=re.ASCII)
    library = build.build(path, options, harness=TorchHarness(TORCH, None if is_named else module))
    own = partial(filter, lambda file: not file.is_relative_to(TORCH))
    library = dataclasses.replace(
        library, binaries=tuple(own(library.binaries)), inputs=tuple(own(library.inputs))
    )
    extension = path.resolve() if is_shared_library(path.resolve()) else library.path
    if not library.sources:
        _require_this_torch(extension)
    binaries = Binaries(library.path, extension, library.runtimes, library.files)
    warm_up()  # This process needs it later, and would only wait for the other now.
    return Extension.describe(library, binaries)


def _require_this_torch(library: Path) -> None:
    """Torch's C++ types change between versions, even where a library's symbols are all found."""
    if not (mentions(library, b"_ZN3c10") or mentions(library, b"_ZN2at")):
        return  # It keeps to the stable interface.
    paths = prebuilt.dynamic_entries(library, "RUNPATH|RPATH")
    for folder in (each for listed in paths for each in listed.split(":")):
        file = Path(folder.replace("$ORIGIN", str(library.parent)), "../version.py")
        is_torchs = file.is_file() and file.resolve().parent.name == "torch"
        found = re.search(r"__version__ = ['\"]([\d.]+)", file.read_text()) if is_torchs else None
        if found and found[1].split(".")[:2] != torch.__version__.split(".")[:2]:
            raise OpwitnessError(
                f"{library} was built for another torch, {found[1]}, and this is "
                f"{torch.__version__}. Rebuild it against this one, or name its sources."
            )


class ExtensionHost(Host):
    def __init__(self, extension: Extension, options: BuildOptions) -> None:
        self._extension, self.library = extension, extension.library
        binaries, named = extension.binaries, [self.library.path, *self.library.binaries]
        self._symbolizer = Symbolizer(binaries.harness, named, binaries.files)
        self._with_fake_kernel = {op.name for op in extension.contents.ops if op.has_fake_kernel}
        probes = self._sandbox(partial(run_probe, binaries), NO_IMPORTS, Placement.ON_HEAP)
        try:
            probe = partial(_probe, probes)
            checkers = choose_checkers(self.library, options, probe, needs_guards=True)
        finally:
            probes.close()
        self.checker, self._placements = checkers
        self.origin = repro_recipe(extension, options)

    def runs(self, op: str, path: ExecutionPath) -> bool:
        return path.has_values or op in self._with_fake_kernel

    def sandbox(
        self, function: Function, path: ExecutionPath, imports: Imports, *, is_reference: bool
    ) -> HostedSandbox:
        placements = self._placements if path.has_values else Placement.ON_HEAP
        return self._sandbox(function, imports, placements, path.name, is_reference=is_reference)

    def _sandbox(
        self,
        function: Function,
        imports: Imports,
        placements: Placement,
        leaks_as: str | None = None,
        *,
        is_reference: bool = False,
    ) -> HostedSandbox:
        binaries = self._extension.binaries
        load = partial(load_checked, binaries, function)
        server = fork_server_for(binaries, load, imports, is_reference=is_reference)
        sandbox = Sandbox(server, leaks_as=leaks_as)
        # Where ASan sees all of the user's code, guard pages check only what it hands to ATen.
        guards_all = self.library.has_unchecked_code
        checked = CheckedSandbox(
            sandbox, self._symbolizer, starts_on_heap=True, guards_every_payload=guards_all
        )
        return HostedSandbox(checked, placements)

    def line_coverage(self, blocks: Collection[int], *, is_whole: bool) -> dict[str, FileCoverage]:
        library = self.library
        files = {file for each in library.objects for file in (each.source, *each.included)}
        if not (blocks and files):
            return {}
        return line_coverage(library.path, blocks, files, library.files, only_entered=not is_whole)


def _probe(sandbox: HostedSandbox, schema: Schema, case: Case, placements: Placement) -> Outcome:
    request, sandbox.placements = Request([case], (), 60), placements
    return as_results([request], sandbox.run([as_batch(request, schema)]))[0][0][0]


class ExtensionKernels(Executor):
    """The kernels that `--import` declares, and those that take the place of torch's own."""

    def __init__(
        self,
        host: ExtensionHost,
        imports: Imports,
        kernels: Mapping[str, declared.Declared],
        replaced: Sequence[str],
    ) -> None:
        self.ops = frozenset((*kernels, *replaced))
        self.capabilities = Capabilities(host.checker, runs_on_torch=True)
        self.supported_by_op = {op: parse_supported(k.supports, op) for op, k in kernels.items()}
        getters = {op: f"kernel = torch.ops.{op}" for op in replaced}
        getters |= {op: each.getter for op, each in kernels.items()}
        self.origin = replace(host.origin, getters=getters)
        self._sandbox = host.sandbox(_call_kernel, KERNEL, imports, is_reference=False)
        self.sandboxes = [self._sandbox]

    def run(self, op: OpSpec, requests: Sequence[Request]) -> Results:
        batches = [as_batch(each, (op.schema, each.fill)) for each in requests]
        return as_results(requests, self._sandbox.run(batches))


def _call_kernel(
    request: tuple[Schema, int], calls: Sequence[Args], memory: Memory
) -> tuple[Outcome, ...]:
    schema, fill = request
    function = kernel.call if (kernel := declared.find(schema.op)) else internals.find_op(schema.op)
    return tuple([call_checking_reuse(function, schema, args, fill, memory) for args in calls])


def load_extension(place: str, options: BuildOptions, imports: Imports) -> Target:
    extension = imports.prelude
    assert isinstance(extension, Extension)
    host, contents = ExtensionHost(extension, options), extension.contents
    kernels = {op: each for op in imports.declared if (each := declared.find(op))}
    ops = frozenset(filter(internals.has_op, imports.ops))
    if not (ops or kernels or contents.replaced):
        advice = "register one with TORCH_LIBRARY"
        if contents.module and contents.module.functions:
            function = f"{contents.module.name}.{contents.module.functions[0]}"
            advice = f"call `opwitness.declare_kernel({function}, ...)` in a file for --import"
        raise OpwitnessError(f"{place} has no op to test; {advice}")
    has_kernels = kernels or contents.replaced
    return Target(
        f"extension:{place}",
        ExtensionKernels(host, imports, kernels, contents.replaced) if has_kernels else None,
        own_ops=ops,
        ops=ops,
        left_out=extension.enter().left_out,
        user_code=dataclasses.replace(imports, ops=ops),
        host=host,
    )
