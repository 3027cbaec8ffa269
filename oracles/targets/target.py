"""A system under test: which ops it has, and which of their paths are its own."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from msgspec.structs import replace

from opwitness import __version__
from opwitness.model.contract import Contract, joined
from opwitness.model.dtypes import DTYPES
from opwitness.model.expectation import Platform
from opwitness.model.limits import MAX_FAR_SPAN
from opwitness.model.paths import PATHS
from opwitness.model.search_space import SearchSpace
from opwitness.model.tensor import RESERVED_MAPPING
from opwitness.oracles.executor import Capabilities, Executor
from opwitness.oracles.loading.imports import NO_IMPORTS, Imports
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.pytorch import internals
from opwitness.system.memory import can_reserve


def has_room_for_far_tensors() -> bool:
    """Whether this host can reserve the addresses for a call with several of the widest."""
    return can_reserve(8 * MAX_FAR_SPAN * DTYPES["float64"].size, RESERVED_MAPPING)


@dataclass(frozen=True)
class Target:
    """A system under test."""

    name: str
    executor: Executor | None = None  # Its kernel path. Without one, PyTorch's paths are tested.
    # Ops that torch lacks, whose eager and fake kernels the target brings. They are under test.
    own_ops: frozenset[str] = frozenset()
    versions: Mapping[str, str] = field(default_factory=dict)
    imports: tuple[str, ...] = ()  # The modules that register those ops.
    ops: frozenset[str] | None = None  # For a library of torch ops: those to test.
    left_out: Mapping[str, str] = field(default_factory=dict)  # Torch ops, each with the reason.
    user_code: Imports = NO_IMPORTS
    contracts: Mapping[str, Contract] = field(default_factory=dict)  # The configured ones, by op.

    @property
    def capabilities(self) -> Capabilities:
        return self.executor.capabilities if self.executor else Executor.capabilities

    @property
    def space(self) -> SearchSpace:
        space = self.executor.space if self.executor else SearchSpace(symbolic=True)
        takes_far = self.capabilities.takes_any_size and has_room_for_far_tensors()
        space = replace(space, contracts=dict(self.contracts))
        return replace(space, far="seldom") if takes_far else space

    @property
    def environment(self) -> Platform:
        versions = {"torch": str(torch.__version__), **self.versions, "opwitness": __version__}
        cpu = torch.backends.cpu.get_cpu_capability()
        return Platform(self.name, versions, cpu, self.capabilities.checker)

    def has(self, op: OpSpec) -> bool:
        if self.executor:
            return self.executor.implements(op.schema)
        if self.ops is None:
            return not op.needs_library or internals.has_op(op.schema.op)
        return op.schema.op in self.ops

    def tests(self, op: str, path: str) -> bool:
        """Whether the op's code on this path is under test, so that a defect in it blocks."""
        if not PATHS[path].is_pytorch or op in self.own_ops or (op, path) in self.user_code.kernels:
            return True
        if self.executor or self.ops is not None:
            return False
        # No model meets a decomposition that is in no table.
        return not PATHS[path].is_composite or bool(internals.decomposition_tables(op))

    def owner(self, op: str, path: str) -> str:
        """The target that a defect on this path is recorded against."""
        return self.name if self.tests(op, path) else "torch"

    def adopt(self, op: OpSpec) -> OpSpec:
        """The op with its contract, and with any eager and fake kernels that the target brings."""
        name = op.schema.op
        if configured := self.contracts.get(name):
            op = dataclasses.replace(op, contract=joined(op.contract, configured))
        is_registered = name in self.own_ops or (op.needs_library and internals.has_op(name))
        return op.as_registered() if is_registered else op
