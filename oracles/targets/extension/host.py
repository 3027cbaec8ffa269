"""An extension as the run knows it: what it holds, and the sandboxes that run it."""

import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from opwitness.kernels_c.build import Library
from opwitness.kernels_c.protocol import Placement
from opwitness.kernels_c.stacks import Symbolizer
from opwitness.model.outcome import Outcome
from opwitness.model.paths import EAGER, FAKE
from opwitness.oracles.loading.fork_server import Loaded, LoadingForkServer
from opwitness.oracles.loading.imports import NO_IMPORTS, Imports
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.nested import tensors_of
from opwitness.oracles.pytorch.tensors import from_torch
from opwitness.oracles.sandbox.process import Batch, Sandbox
from opwitness.oracles.targets.checked_sandbox import CheckedSandbox
from opwitness.oracles.targets.extension import loading, stand_ins
from opwitness.oracles.targets.extension.contents import Binaries, Contents
from opwitness.oracles.targets.extension.other_builds import Substitute
from opwitness.oracles.targets.extension.process import is_under_asan, process_with

_NAME = "the extension"
_SECONDS_FOR_A_FORWARDED_CALL = 60.0


def fork_server_for(
    binaries: Binaries, load: Any, imports: Imports, *, is_reference: bool = False
) -> LoadingForkServer:
    spawn = process_with(binaries.runtimes).fork_server
    return LoadingForkServer(_NAME, load, imports, is_reference=is_reference, spawn=spawn)


@dataclass(frozen=True, eq=False)
class Extension:
    """The `Prelude` of a run on an extension. Every process that loads the imports enters it."""

    library: Library
    binaries: Binaries
    contents: Contents
    starts_threads: bool

    @classmethod
    def describe(cls, library: Library, binaries: Binaries) -> "Extension":
        load = partial(loading.list_contents, binaries)
        contents, effects = fork_server_for(binaries, load, NO_IMPORTS).describe()
        return cls(library, binaries, contents, effects.left_threads)

    @property
    def kernels(self) -> frozenset[tuple[str, str]]:
        return frozenset((op.name, path.name) for op in self.contents.ops for path in (EAGER, FAKE))

    def enter(self) -> "Entered":
        global _entered
        if _entered is None or _entered.binaries != self.binaries:
            if is_under_asan():
                module, left_out = loading.module_of(self.binaries), {}
            else:
                forward = partial(_forward, self.binaries)
                left_out = stand_ins.define_ops(self.contents, forward)
                module = stand_ins.module_like(self.contents, forward)
            _entered = Entered(self.binaries, Substitute(self.contents, module), left_out)
            _entered.substitute.install()
        return _entered


@dataclass(frozen=True)
class Entered:
    binaries: Binaries
    substitute: Substitute
    left_out: dict[str, str]


_entered: Entered | None = None


class HostedSandbox:
    """A sandbox under ASan, with the interface of an ordinary one."""

    def __init__(self, checked: CheckedSandbox, placements: Placement) -> None:
        self._checked, self.placements = checked, placements

    def stop(self) -> None:
        self._checked.sandbox.stop()

    def close(self) -> None:
        self._checked.sandbox.close()

    def start(self, batches: Sequence[Batch]) -> None:
        """It starts on them only when `run` is called."""

    def run(self, batches: Sequence[Batch]) -> list[list[Any]]:
        traced = [each._replace(shared=(each.shared, each.epoch)) for each in batches]
        return self._checked.run(traced, self.placements)


def _forward(binaries: Binaries, name: str, /, *args: Any, **keywords: Any) -> Any:
    """Call an op or a function of the extension in another process."""
    given = tensors_of([args, list(keywords.values())])
    if not all(map(internals.holds_data, given)):
        raise NotImplementedError(f"{name} runs under ASan, where a fake tensor cannot be sent")
    with internals.without_dispatch_modes():
        request = pickle.dumps((name, args, keywords))
        batch = Batch(None, [request], _SECONDS_FOR_A_FORWARDED_CALL)
        ((answer,),) = _forwarding(binaries, os.getpid()).run([batch], Placement.ON_HEAP)
        if isinstance(answer, Outcome):
            raise RuntimeError(f"{name} did not return: {answer.message}")
        error, result, after = pickle.loads(answer)
        if error:
            raise RuntimeError(error)
        for tensor, now in zip(given, after, strict=True):
            if from_torch(tensor).data != from_torch(now).data:
                tensor.detach().copy_(now)
    return next((own for own, now in zip(given, after, strict=True) if now is result), result)


@lru_cache(maxsize=1)
def _forwarding(binaries: Binaries, pid: int) -> CheckedSandbox:
    """Each process has a sandbox of its own, which ends with it."""
    server = fork_server_for(binaries, partial(_load_forwarded, binaries), NO_IMPORTS)
    symbolizer = Symbolizer(binaries.extension, [binaries.extension], binaries.files)
    return CheckedSandbox(Sandbox(server, leaks_as=None), symbolizer)


def _load_forwarded(binaries: Binaries) -> Loaded:
    module = loading.module_of(binaries)

    def call(_: object, request: bytes) -> bytes:
        name, args, keywords = pickle.loads(request)
        function = internals.find_op(name) if "." in name else getattr(module, name)
        try:
            result, error = function(*args, **keywords), None
        except Exception as raised:
            result, error = None, str(raised) or type(raised).__name__
        return pickle.dumps((error, result, tensors_of([args, list(keywords.values())])))

    return Loaded(call)
