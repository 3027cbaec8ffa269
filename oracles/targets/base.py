"""What the engine asks of a system under test."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch

from opwitness import __version__
from opwitness.model.case import Case
from opwitness.model.domain import Domain
from opwitness.model.expectation import Environment
from opwitness.model.origin import Origin
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.model.scope import Scope
from opwitness.model.tensor import Spec
from opwitness.model.trace import FileCoverage
from opwitness.oracles import plans, torch_internals
from opwitness.oracles.imports import NO_IMPORTS, Imports
from opwitness.oracles.plans import Specs
from opwitness.oracles.semantics import Semantics

_ANYTHING = Domain()


class Request(NamedTuple):
    cases: Sequence[Case]  # They differ only in their payloads.
    outputs: Sequence[Spec]  # Empty unless the kernels' outputs are planned for them.
    seconds: float  # What each case may take.
    epoch: int = 0  # If not 0, instrumented code reports what is new since the epoch changed.


class Kernels(ABC):
    """A set of kernels, run in a process that starts on demand."""

    ops: frozenset[str]
    origin: Origin
    left_out: Mapping[str, str] = {}  # Kernels that implement no op, each with the reason.
    domains: Mapping[str, Domain] = {}  # What the kernels declare that they support.
    checker = "none"  # What checks their use of memory, as in "ASan and UBSan".
    plans_outputs = False  # The caller allocates the outputs.
    gap_byte: int | None = None  # What lies between an input's elements, if not torch's filler.
    flushes_subnormals = False  # By design, so a case that has or gives any is unsupported.
    runs_on_torch = False  # The kernels call ATen, and so die where it does.

    # For kernels that are compiled for each structure: how many new ones a shrink may try.
    shrinking_budget: int | None = None

    def implements(self, schema: Schema) -> bool:
        return schema.op in self.ops

    def domain(self, op: str) -> Domain:
        return self.domains.get(op, _ANYTHING)

    def program_of(self, case: Case) -> str:
        """With a `shrinking_budget`: equal for cases that one compilation serves."""
        return ""

    @property
    def scope(self) -> Scope:
        return Scope(planned=self.plans_outputs, domains=dict(self.domains))

    def can_express(self, case: Case) -> bool:
        """Whether the kernels' interface has a way to pass these arguments."""
        domain = self.domain(case.op)
        return domain is _ANYTHING or domain.admits(case)

    def plan(self, needs: Sequence[Specs], case: Case) -> Specs | None:
        """The outputs to allocate, given those that each call needs; `None` if there are none."""
        outputs, domain = plans.allocate(needs, case.plan), self.domains.get(case.op)
        if outputs is None or domain is None:
            return outputs
        return tuple(
            spec if domain.admits_layout(spec) else Spec.contiguous(spec.dtype, spec.shape)
            for spec in outputs
        )

    def line_coverage(
        self, ops: Collection[str], blocks: Collection[int]
    ) -> dict[str, FileCoverage]:
        """For instrumented code: the lines of these ops' files, and those outside the blocks."""
        return {}

    @abstractmethod
    def run(
        self, schema: Schema, requests: Sequence[Request], fill: int
    ) -> list[list[tuple[Outcome, ...]]]:
        """An outcome for each call of each case of each request.

        Output memory holds the byte `fill` until it is written.
        """

    @abstractmethod
    def restart(self) -> None:
        """Run the next case in a fresh process."""

    @abstractmethod
    def close(self) -> None:
        """End every process. A later `run` starts them again."""


@dataclass(frozen=True)
class Target:
    name: str
    kernels: Kernels | None = None  # Without any, torch's own paths are judged.
    # Ops that torch lacks, whose eager and fake kernels the target brings. They are under test.
    own_ops: frozenset[str] = frozenset()
    versions: Mapping[str, str] = field(default_factory=dict)
    imports: tuple[str, ...] = ()  # The modules that register them.
    ops: frozenset[str] | None = None  # For a library of torch ops: those to judge.
    left_out: Mapping[str, str] = field(default_factory=dict)  # Torch ops, each with the reason.
    user_code: Imports = NO_IMPORTS

    @property
    def is_torch(self) -> bool:
        return self.kernels is None and self.ops is None

    @property
    def is_lowered(self) -> bool:
        return self.kernels is not None and self.kernels.shrinking_budget is not None

    @property
    def takes_huge_tensors(self) -> bool:
        return not (self.is_lowered or self.scope.dim_orders)

    def is_slow_on(self, case: Case) -> bool:
        return self.is_lowered or case.plan.huge is not None

    def has(self, semantics: Semantics) -> bool:
        op = semantics.schema.op
        if self.kernels:
            return self.kernels.implements(semantics.schema)
        if self.ops is None:
            return not semantics.judges_namesake or torch_internals.has_op(op)
        return op in self.ops

    def tests(self, op: str, path: str) -> bool:
        is_own = op in self.own_ops or (op, path) in self.user_code.kernels
        if path == "decomposition" and not is_own:  # No model meets one that is in no table.
            return self.is_torch and bool(torch_internals.decomposition_tables(op))
        return path == "kernel" or self.is_torch or is_own

    def owner(self, op: str, path: str) -> str:
        """The target that a defect on this path is recorded against."""
        return self.name if self.tests(op, path) else "torch"

    def adopt(self, semantics: Semantics) -> Semantics:
        """With the target's own eager and fake kernels, which our stand-ins then judge."""
        op = semantics.schema.op
        is_real = op in self.own_ops or (semantics.judges_namesake and torch_internals.has_op(op))
        if semantics.is_torch_op or not is_real:
            return semantics
        return replace(semantics, reference=None, fake=None, stand_in=semantics)

    @property
    def plans_outputs(self) -> bool:
        return self.kernels is not None and self.kernels.plans_outputs

    @property
    def scope(self) -> Scope:
        return self.kernels.scope if self.kernels else Scope(symbolic=True)

    @property
    def environment(self) -> Environment:
        versions = {"torch": str(torch.__version__), **self.versions, "opwitness": __version__}
        checker = self.kernels.checker if self.kernels else "none"
        return Environment(self.name, versions, torch.backends.cpu.get_cpu_capability(), checker)
