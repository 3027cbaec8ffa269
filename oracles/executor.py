"""The interface of an executor, which runs cases on one path."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from opwitness.kernels_c.build import Library
from opwitness.model.case import Args, Case, upper_bounds
from opwitness.model.devices import DeviceInfo
from opwitness.model.effort import FULL, Effort
from opwitness.model.limits import MAX_CALL_MEMORY
from opwitness.model.origin import ExtensionOrigin, Origin
from opwitness.model.outcome import FILL, Outcome
from opwitness.model.paths import ExecutionPath
from opwitness.model.schema import Schema
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import SupportedInputs
from opwitness.model.tensor import Spec
from opwitness.model.trace import FileCoverage
from opwitness.oracles.numerics.default_tolerances import PYTORCH, DefaultTolerance
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.planning.allocation import Specs, allocate
from opwitness.oracles.sandbox.process import Batch, Runs, per_call

# An outcome for each call, of each case, of each request.
Results = list[list[tuple[Outcome, ...]]]

_ANYTHING = SupportedInputs()


class Request(NamedTuple):
    cases: Sequence[Case]  # They differ only in their payloads.
    outputs: Sequence[Spec]  # Empty unless the caller plans the outputs.
    seconds: float  # What each case may take.
    fill: int = FILL  # The byte that output memory holds until it is written.
    epoch: int = 0  # If not 0, instrumented code reports what is new since the epoch changed.
    memory: int = MAX_CALL_MEMORY  # The bytes that each case may add to its process.


@dataclass(frozen=True)
class Capabilities:
    """What an executor takes, how it behaves, and what a call costs."""

    checker: str = "none"  # What checks its use of memory, as in "ASan and UBSan".
    plans_outputs: bool = False  # The caller allocates the outputs.
    gap_byte: int | None = None  # What lies between an input's elements, if not torch's filler.
    takes_any_size: bool = True  # Tensors may have any strides, and any number of elements.
    flushes_subnormals: bool = False  # By design, so the elements that one reaches are excused.
    runs_on_torch: bool = False  # Its kernels call ATen, and so crash where ATen does.
    shares_eagers_checks: bool = False  # It is the same op, so it may accept whatever eager does.
    compiles: bool = False  # Each structure costs a compilation, which its process then keeps.
    arch: str = ""  # The one that it is built for, if that is not the host's.
    device: DeviceInfo | None = None  # Where its tensors are, if not on the CPU.
    starts_slowly: bool = False  # Its `prepare` takes seconds, which no op should be charged.
    effort: Effort = FULL
    default_tolerance: DefaultTolerance = PYTORCH  # Of its own tests.


class Executor(ABC):
    """Runs cases in sandboxes, which start on demand."""

    capabilities = Capabilities()
    sandboxes: Collection[Runs] = ()
    origin: Origin | None = None  # How a repro calls the code. It is data, so needs no torch.
    ops: frozenset[str] = frozenset()  # Empty for one that takes any op.
    left_out: Mapping[str, str] = {}  # Kernels that implement no op, each with the reason.
    supported_by_op: Mapping[str, SupportedInputs] = {}

    @abstractmethod
    def run(self, op: OpSpec, requests: Sequence[Request]) -> Results:
        """Run every case. One that kills its process gives an outcome that says how."""

    def submit(self, op: OpSpec, requests: Sequence[Request]) -> Callable[[], Results]:
        """Returns a function that waits for the results. An executor may start work at once."""
        return partial(self.run, op, requests)

    def run_one(self, op: OpSpec, seconds: float, args: Args, fill: int = FILL) -> Outcome:
        request = Request([Case(op.schema.op, (args,))], (), seconds, fill)
        return self.run(op, [request])[0][0][0]

    def prepare(self) -> None:  # noqa: B027
        """Start the processes that the first `run` would wait for."""

    def restart(self) -> None:
        """Run the next case in a fresh process."""
        for sandbox in self.sandboxes:
            sandbox.stop()

    def close(self) -> None:
        """End every process. A later `run` starts them again."""
        for sandbox in self.sandboxes:
            sandbox.close()

    def implements(self, schema: Schema) -> bool:
        return schema.op in self.ops

    def supported(self, op: str) -> SupportedInputs:
        return self.supported_by_op.get(op, _ANYTHING)

    @property
    def space(self) -> SearchSpace:
        """Which cases are worth drawing for it."""
        planned = self.capabilities.plans_outputs
        return SearchSpace(planned=planned, supported_by_op=dict(self.supported_by_op))

    def can_express(self, case: Case) -> bool:
        """Whether its interface has a way to pass these arguments."""
        supported = self.supported(case.op)
        return supported is _ANYTHING or supported.admits(case)

    def plan(self, needs: Sequence[Specs], case: Case) -> Specs | None:
        """The outputs to allocate, given those that each call needs; `None` if there are none."""
        outputs, supported = allocate(needs, case.plan), self.supported(case.op)
        return outputs and tuple(
            spec if supported.admits_layout(spec) else Spec.contiguous(spec.dtype, spec.shape)
            for spec in outputs
        )

    def with_call_first(self, case: Case, call: int) -> Case | None:
        """A case that makes this call first, on an instance that is planned alike."""
        bounds = tuple(upper_bounds(case).items())
        return case.with_calls(case.calls[call]).with_plan(bounds=bounds)

    def program_of(self, case: Case) -> str:
        """A key that is equal for cases that one compilation serves; empty if it needs none."""
        return ""

    def line_coverage(
        self, ops: Collection[str], blocks: Collection[int]
    ) -> dict[str, FileCoverage]:
        """For instrumented code: the lines of these ops' files, and those outside the blocks."""
        return {}


class Host(ABC):
    """A process that is no fork of this one, and in which alone a target's torch ops can run."""

    checker: str
    origin: ExtensionOrigin  # How a repro loads the ops.
    library: Library  # Its `binaries` and `inputs` are only the user's own.

    @abstractmethod
    def runs(self, op: str, path: ExecutionPath) -> bool:
        """Whether the user's own kernel on this path must run in it."""

    @abstractmethod
    def sandbox(
        self, function: Callable[..., Any], path: ExecutionPath, imports: Any, *, is_reference: bool
    ) -> Runs:
        """`function` must be picklable. It is also given the `Memory` to use, as `memory`."""

    @abstractmethod
    def line_coverage(self, blocks: Collection[int], *, is_whole: bool) -> dict[str, FileCoverage]:
        """As an executor's. Unless the run `is_whole`, only the functions that it entered count."""


def as_batch(request: Request, shared: object) -> Batch:
    """For a sandbox whose function takes `shared` and one case's calls."""
    calls = [case.calls for case in request.cases]
    return Batch(shared, calls, request.seconds, request.memory, request.epoch)


def as_results(requests: Sequence[Request], answers: Sequence[Sequence[Any]]) -> Results:
    """A sandbox's answers, with an outcome for every call."""
    return [
        [per_call(answer, len(request.cases[0].calls)) for answer in answered]
        for request, answered in zip(requests, answers, strict=True)
    ]
