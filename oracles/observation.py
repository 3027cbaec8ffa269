"""What a check sees: one path's outcome for one call, beside eager's, fake's and the reference."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from opwitness.model.case import Args, Case, output_name
from opwitness.model.contract import OUTPUTS
from opwitness.model.dtypes import Array
from opwitness.model.kinds.base import Kind
from opwitness.model.outcome import FILL, SKIPPED, Outcome
from opwitness.model.paths import EAGER, FAKE, ExecutionPath
from opwitness.model.problem import Assertion, Problem, Symptom
from opwitness.model.tensor import Shape
from opwitness.oracles.numerics.allowance import Allowance
from opwitness.oracles.numerics.reference import Reference
from opwitness.oracles.op_spec import OpSpec, Rule

RunEager = Callable[[OpSpec, Args, int], Outcome]  # Given an op, a call to it, and the fill.


class Skip(NamedTuple):
    """A check could not judge a call. The case is then counted as unjudged, under this reason."""

    reason: str


@dataclass(slots=True, eq=False)
class Call:
    """One call of a case, with what the paths that others are compared with gave for it."""

    op: OpSpec
    index: int  # In its case.
    args: Args
    rule: Rule | None  # The rule that it breaks.
    run_eager: RunEager
    contract_path: ExecutionPath | None = None  # The path that the op's contract binds.
    allowance: Allowance | None = None  # That contract, and what it has excused in this call.
    eager: Outcome = SKIPPED
    fake: Outcome = SKIPPED
    delivered: Outcome = SKIPPED  # For an `out=` or in-place op: what its destinations should be.
    misshapen: Shape | None = None  # Eager's shape, if it is not the documented one.
    flushed: Sequence[Array] = ()  # For each output: the elements that flushing can change.
    memo: dict[object, object] = field(default_factory=dict)  # What checks keep for later.
    _reference: Reference | None = None

    @property
    def reference(self) -> Reference:
        if self._reference is None:
            rules, op, run = self.op.reference_rules, self.op.reference_op, self.run_eager
            self._reference = Reference(rules, self.args, self.eager, lambda a: run(op, a, FILL))
        return self._reference

    @property
    def has_run_reference(self) -> bool:
        return self._reference is not None and self._reference.consulted

    def on_eager(self) -> "Observation":
        rerun = partial(self.run_eager, self.op, self.args)
        return Observation(self, EAGER, self.eager, rerun)

    def on_fake(self) -> "Observation":
        return Observation(self, FAKE, self.fake, lambda _: self.fake)


@dataclass(slots=True, eq=False)
class Observation:
    call: Call
    path: ExecutionPath
    outcome: Outcome
    _run: Callable[[int], Outcome]
    resized: bool = False  # The outputs were planned for other sizes than the call's.
    tries_layouts: bool = False  # A check may also run the same values in other layouts.
    problems: list[Problem] = field(default_factory=list)  # Those that earlier checks found.
    _reruns: dict[int, Outcome] = field(default_factory=dict)

    def rerun(self, fill: int) -> Outcome:
        """The same call on the same path, with another byte in unwritten memory."""
        if fill not in self._reruns:
            self._reruns[fill] = self._run(fill)
        return self._reruns[fill]

    @property
    def allowance(self) -> Allowance | None:
        """The op's contract, if it binds this path."""
        return self.call.allowance if self.path is self.call.contract_path else None

    def judges(self, output: int) -> bool:
        """Whether the path must produce this output. One that it need not is noted as excused."""
        if (allowance := self.allowance) is None or allowance.contract.produces(output):
            return True
        allowance.note(OUTPUTS)
        return False

    @property
    def is_answer(self) -> bool:
        """Whether the path gave outputs for a legal call."""
        return self.outcome.ok and not self.call.rule

    @property
    def has_contents(self) -> bool:
        """Whether its elements can be judged. A decomposition must first have eager's dtypes."""
        if not (self.is_answer and self.path.is_composite):
            return self.is_answer
        mine, eagers = ([t.dtype for t in each.outputs] for each in (self.outcome, self.call.eager))
        return self.call.eager.ok and mine == eagers

    def problem(
        self, kind: Kind, detail: str, assertion: Assertion | None = None, **place: str | None
    ) -> Problem:
        """A problem on this path. `place` may give the symptom's `site`, `rule` and `function`."""
        call, assertion = self.call, assertion or Assertion(kind.name)
        schema, output = call.op.schema, assertion.output
        if output and schema.has_listed_outputs:  # Any tensor in a list counts as the first.
            output = 0
        symptom = Symptom(schema.op, self.path.name, kind.name, output, **place)
        assertion = replace(assertion, is_traced=self.outcome.least is not None)
        dtype = call.eager.outputs[0].dtype if call.eager.outputs else None
        results = call.eager.outputs or call.fake.outputs
        is_empty = bool(results) and not results[0].numel
        problem = Problem(symptom, detail, assertion, call.index, launches=self.outcome.launches)
        return replace(problem, result_dtype=dtype, is_result_empty=is_empty)

    def located(self, kind: Kind, detail: str) -> Problem:
        """A problem at the site where the path refused the call or died."""
        outcome = self.outcome
        place = {"site": outcome.site, "function": outcome.function, "pointer": outcome.pointer}
        problem = replace(self.problem(kind, detail, None, **place), log=outcome.log)
        return replace(problem, lines=outcome.lines, is_deliberate=outcome.failed_a_check)

    def name_element(self, output: int, element: tuple[int, ...]) -> str:
        name = output_name(self.call.op.schema, self.call.args, output)
        return f"{name} at {list(element)}" if element else name


def shown_by(args: Args, problem: Problem) -> Problem:
    """The problem of a call that a check made up, which becomes its witness."""
    return replace(problem, call=0, instead=Case(problem.symptom.op, (args,)))


def breaking(rule: Rule, problem: Problem) -> Problem:
    """A problem on an illegal call. Its symptom has the rule, so it hides none on a legal call."""
    detail = f"{problem.detail} (the call breaks the rule `{rule.name}`)"
    return replace(problem, symptom=replace(problem.symptom, rule=rule.name), detail=detail)
