"""What the engine asks of a system under test."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from opwitness import __version__
from opwitness.model.case import Case
from opwitness.model.expectation import Platform
from opwitness.model.search_space import SearchSpace
from opwitness.oracles.executor import Executor
from opwitness.oracles.loading.imports import NO_IMPORTS, Imports
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.pytorch import internals


@dataclass(frozen=True)
class Target:
    name: str
    executor: Executor | None = None  # Without any, torch's own paths are judged.
    # Ops that torch lacks, whose eager and fake kernels the target brings. They are under test.
    own_ops: frozenset[str] = frozenset()
    versions: Mapping[str, str] = field(default_factory=dict)
    imports: tuple[str, ...] = ()  # The modules that register them.
    ops: frozenset[str] | None = None  # For a library of torch ops: those to judge.
    left_out: Mapping[str, str] = field(default_factory=dict)  # Torch ops, each with the reason.
    user_code: Imports = NO_IMPORTS

    @property
    def is_torch(self) -> bool:
        return self.executor is None and self.ops is None

    @property
    def is_lowered(self) -> bool:
        return self.executor is not None and self.executor.shrinking_budget is not None

    @property
    def takes_huge_tensors(self) -> bool:
        return not (self.is_lowered or self.space.dim_orders)

    def is_slow_on(self, case: Case) -> bool:
        return self.is_lowered or case.plan.huge is not None

    def has(self, op_spec: OpSpec) -> bool:
        op = op_spec.schema.op
        if self.executor:
            return self.executor.implements(op_spec.schema)
        if self.ops is None:
            return not op_spec.needs_library or internals.has_op(op)
        return op in self.ops

    def tests(self, op: str, path: str) -> bool:
        is_own = op in self.own_ops or (op, path) in self.user_code.kernels
        if path == "decomposition" and not is_own:  # No model meets one that is in no table.
            return self.is_torch and bool(internals.decomposition_tables(op))
        return path == "kernel" or self.is_torch or is_own

    def owner(self, op: str, path: str) -> str:
        """The target that a defect on this path is recorded against."""
        return self.name if self.tests(op, path) else "torch"

    def adopt(self, op_spec: OpSpec) -> OpSpec:
        """With the target's own eager and fake kernels, which our stand-ins then judge."""
        op = op_spec.schema.op
        is_real = op in self.own_ops or (op_spec.needs_library and internals.has_op(op))
        return op_spec.as_registered() if is_real else op_spec

    @property
    def plans_outputs(self) -> bool:
        return self.executor is not None and self.executor.plans_outputs

    @property
    def space(self) -> SearchSpace:
        return self.executor.space if self.executor else SearchSpace(symbolic=True)

    @property
    def environment(self) -> Platform:
        versions = {"torch": str(torch.__version__), **self.versions, "opwitness": __version__}
        checker = self.executor.checker if self.executor else "none"
        return Platform(self.name, versions, torch.backends.cpu.get_cpu_capability(), checker)
