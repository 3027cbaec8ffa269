"""What the engine asks of a system under test."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from opwitness.model.case import Case
from opwitness.model.origin import Origin
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import SupportedInputs
from opwitness.model.tensor import Spec
from opwitness.model.trace import FileCoverage
from opwitness.oracles.planning import allocation
from opwitness.oracles.planning.allocation import Specs

_ANYTHING = SupportedInputs()


class Request(NamedTuple):
    cases: Sequence[Case]  # They differ only in their payloads.
    outputs: Sequence[Spec]  # Empty unless the kernels' outputs are planned for them.
    seconds: float  # What each case may take.
    epoch: int = 0  # If not 0, instrumented code reports what is new since the epoch changed.


class Executor(ABC):
    """A set of kernels, run in a process that starts on demand."""

    ops: frozenset[str]
    origin: Origin
    left_out: Mapping[str, str] = {}  # Kernels that implement no op, each with the reason.
    supported_by_op: Mapping[
        str, SupportedInputs
    ] = {}  # What the kernels declare that they support.
    checker = "none"  # What checks their use of memory, as in "ASan and UBSan".
    plans_outputs = False  # The caller allocates the outputs.
    gap_byte: int | None = None  # What lies between an input's elements, if not torch's filler.
    flushes_subnormals = False  # By design, so a case that has or gives any is unsupported.
    runs_on_torch = False  # The kernels call ATen, and so die where it does.

    # For kernels that are compiled for each structure: how many new ones a shrink may try.
    shrinking_budget: int | None = None

    def implements(self, schema: Schema) -> bool:
        return schema.op in self.ops

    def supported(self, op: str) -> SupportedInputs:
        return self.supported_by_op.get(op, _ANYTHING)

    def program_of(self, case: Case) -> str:
        """With a `shrinking_budget`: equal for cases that one compilation serves."""
        return ""

    @property
    def space(self) -> SearchSpace:
        return SearchSpace(planned=self.plans_outputs, supported_by_op=dict(self.supported_by_op))

    def can_express(self, case: Case) -> bool:
        """Whether the kernels' interface has a way to pass these arguments."""
        supported = self.supported(case.op)
        return supported is _ANYTHING or supported.admits(case)

    def plan(self, needs: Sequence[Specs], case: Case) -> Specs | None:
        """The outputs to allocate, given those that each call needs; `None` if there are none."""
        outputs, supported = (
            allocation.allocate(needs, case.plan),
            self.supported_by_op.get(case.op),
        )
        if outputs is None or supported is None:
            return outputs
        return tuple(
            spec if supported.admits_layout(spec) else Spec.contiguous(spec.dtype, spec.shape)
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
