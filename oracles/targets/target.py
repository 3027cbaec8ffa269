"""A system under test: which ops it has, and which of their paths are its own."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import torch
from msgspec.structs import replace

from opwitness import __version__
from opwitness.model.contract import Contract, joined
from opwitness.model.dtypes import DTYPES
from opwitness.model.expectation import Expectation, Platform, Showing
from opwitness.model.limits import MAX_FAR_SPAN
from opwitness.model.paths import PATHS
from opwitness.model.problem import Symptom
from opwitness.model.search_space import SearchSpace
from opwitness.model.target_names import on_device
from opwitness.model.tensor import RESERVED_MAPPING
from opwitness.model.trace import FileCoverage
from opwitness.oracles.executor import Capabilities, Executor, Host
from opwitness.oracles.loading.imports import NO_IMPORTS, Imports
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.pytorch import internals
from opwitness.oracles.triton import activation
from opwitness.system.extras import installed_version
from opwitness.system.memory import can_reserve

_PYTORCHS_OWN = SearchSpace(symbolic=True, is_pytorchs=True)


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
    host: Host | None = None  # Where its own torch ops run, if not in a fork of this process.

    def executor_of(self, op: str) -> Executor | None:
        """The op's kernel path. A library may have both torch ops and kernels for others."""
        return None if self.ops and op in self.ops else self.executor

    @property
    def capabilities(self) -> Capabilities:
        return self.executor.capabilities if self.executor else Executor.capabilities

    @property
    def space(self) -> SearchSpace:
        space = self.executor.space if self.executor else _PYTORCHS_OWN
        space = replace(space, symbolic=True) if self.ops else space
        takes_far = self.capabilities.takes_any_size and has_room_for_far_tensors()
        space = replace(space, contracts=dict(self.contracts))
        return replace(space, far="seldom") if takes_far else space

    @property
    def environment(self) -> Platform:
        versions = {"torch": str(torch.__version__), **self.versions, "opwitness": __version__}
        cpu = torch.backends.cpu.get_cpu_capability()
        checker = self.host.checker if self.host else self.capabilities.checker
        if not (self.executor or self.host) and self.user_code.ops and activation.has_kernels():
            checker = activation.CHECKER
        if checker == activation.CHECKER:
            versions["triton"] = installed_version("triton") or ""
        device = (info.name, info.model) if (info := self.capabilities.device) else ()
        return Platform(self.name, versions, cpu, checker, self.capabilities.arch, *device)

    @property
    def subject(self) -> str:
        """Its name with its device, by which a corpus knows its kernels."""
        return on_device(self.name, info.name if (info := self.capabilities.device) else "")

    def line_coverage(
        self, ops: Collection[str], blocks: Collection[int]
    ) -> dict[str, FileCoverage]:
        """For instrumented code: the lines of these ops' files, and those outside the blocks."""
        if self.host:
            every = {*(self.ops or ()), *(self.executor.ops if self.executor else ())}
            return self.host.line_coverage(blocks, is_whole=every - {*self.left_out} <= {*ops})
        return self.executor.line_coverage(ops, blocks) if self.executor else {}

    def has(self, op: OpSpec) -> bool:
        if executor := self.executor_of(op.schema.op):
            return executor.implements(op.schema)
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
        if not PATHS[path].is_pytorch:
            return self.subject
        return self.name if self.tests(op, path) else "torch"

    def record_of(self, symptom: Symptom, shows: Showing | None) -> Expectation:
        """A corpus's record of a defect. One that was seen under an emulator holds only there."""
        arch = self.capabilities.arch if symptom.is_in_kernel else ""
        owner = self.owner(symptom.op, symptom.path)
        return Expectation(
            owner, symptom.path, symptom.kind, shows=shows, arch=(arch,) if arch else ()
        )

    def adopt(self, op: OpSpec) -> OpSpec:
        """The op with its contract, and with any eager and fake kernels that the target brings."""
        name = op.schema.op
        if configured := self.contracts.get(name):
            op = dataclasses.replace(op, contract=joined(op.contract, configured))
        is_registered = name in self.own_ops or (op.needs_library and internals.has_op(name))
        if is_registered and self.capabilities.device and not internals.has_eager_kernel(name):
            return op  # Only the device has a kernel, so the op's reference stands in for eager.
        return op.as_registered() if is_registered else op
