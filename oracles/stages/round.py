"""A round: many cases of one op, which go through each path in one round trip."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opwitness.model.case import Args, Case, Derivation
from opwitness.model.devices import DeviceNote
from opwitness.model.kinds import kind_of
from opwitness.model.launches import Launches
from opwitness.model.outcome import Outcome
from opwitness.model.paths import EAGER, KERNEL, ExecutionPath, path_of
from opwitness.model.problem import Problem, Verdict
from opwitness.oracles.checks.registry import Check, run_checks
from opwitness.oracles.executor import Executor, Request, Results
from opwitness.oracles.observation import Call, Observation
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.planning.allocation import Specs


@dataclass(slots=True, eq=False)
class CaseState:
    """What has been learned about one case so far."""

    case: Case
    calls: list[Call]
    seconds: float  # Its time limit on each path.
    problems: list[Problem] = field(default_factory=list)
    skips: dict[int, str] = field(default_factory=dict)  # By call: why a check could not judge it.
    answered: bool = False  # The code under test was run.
    compared: bool = False
    unsupported: bool = False
    is_spared: bool = False  # It ran, but another payload had already shown the structure wrong.
    spares_eager: bool = False  # Its structure is known to crash eager.
    excluded: str | None = None  # Why the kernel's contract leaves it out.
    trace: bytes = b""
    planned: Specs = ()
    derivative: str | None = None  # As in a `Verdict`, like the next two.
    launches: Launches | None = None
    device: DeviceNote | None = None

    @property
    def is_legal(self) -> bool:
        return not any(call.rule for call in self.calls)

    @property
    def has_wrong_kernel_value(self) -> bool:
        symptoms = [each.symptom for each in self.problems]
        return bool(symptoms) and any(
            s.is_in_kernel and kind_of(s).depends_on_payload for s in symptoms
        )

    def check(self, checks: Iterable[Check], seen: Observation) -> list[Problem]:
        """Run the checks and note any skip. The caller keeps the problems that it returns."""
        if skip := run_checks(checks, seen):
            self.skips.setdefault(seen.call.index, skip.reason)
        return seen.problems

    def verdict(self) -> Verdict:
        verdict = Verdict(compared=self.compared, unsupported=self.unsupported)
        verdict.is_spared, verdict.trace, verdict.planned = self.is_spared, self.trace, self.planned
        verdict.answer, verdict.excluded = self.calls[0].eager, self.excluded
        verdict.derivative, verdict.device = self.derivative, self.device
        verdict.launches = self.launches or self.calls[0].eager.launches
        if (allowance := self.calls[0].allowance) and allowance.used:
            wrong = (path_of(each.symptom) is self.calls[0].contract_path for each in self.problems)
            verdict.excused = None if any(wrong) else allowance.used
        for call in self.calls:
            if call.rule:
                verdict.rule, verdict.compared = call.rule.name, False
                verdict.rule_checked = self.answered and not self.unsupported
                verdict.is_outside_contract = not call.rule.enforced
                verdict.fake_accepts_invalid = call.rule.enforced and call.fake.ok
                break
        # A sequence is judged if any of its calls is.
        if self.skips and verdict.compared:
            reasons = [self.skips.get(call.index) for call in self.calls if call.eager.ok]
            verdict.unjudged = reasons[-1] if all(reasons) else None
        if self.problems:
            distinct = {problem.symptom: problem for problem in reversed(self.problems)}
            verdict.problems = tuple(reversed(distinct.values()))
        return verdict


Structure = list[CaseState]  # Cases that differ only in their payloads.


class Round(NamedTuple):
    op: OpSpec
    structures: list[Structure]
    executors: Mapping[ExecutionPath, Executor]
    only: ExecutionPath | None  # If set, the paths that are not needed to judge it are left out.
    epoch: int

    @property
    def main_path(self) -> ExecutionPath:
        """The path whose outputs make a case count as compared."""
        return KERNEL if KERNEL in self.executors else EAGER

    def judges(self, path: ExecutionPath) -> bool:
        return path in self.executors and self.only in (None, path)

    def states(self) -> Iterator[CaseState]:
        return itertools.chain(*self.structures)

    def run_on_eager(
        self, op: OpSpec, calls: Sequence[Sequence[tuple[Args, ...]]]
    ) -> Iterator[Outcome]:
        """Run other cases in place of each structure's. Yields the outcome of each call."""
        requests = [
            Request([Case(op.schema.op, each) for each in cases], (), states[0].seconds)
            for states, cases in zip(self.structures, calls, strict=True)
            if cases
        ]
        return (o for cases in self.executors[EAGER].run(op, requests) for c in cases for o in c)

    def run_reference(self, wanted: Callable[[Call], bool]) -> None:
        """Run the reference for many calls at once, so that their checks need not wait for it."""
        self.run_in_advance(lambda call: [call.reference.wide_args] if wanted(call) else [])

    def run_in_advance(self, runs_of: Callable[[Call], Sequence[Args]]) -> None:
        """Make the reference's runs for each call, in one round trip."""
        groups = [
            [
                (call.reference, args)
                for state in states
                for call in state.calls
                for args in runs_of(call)
                if not call.reference.runs.has_run(args)
            ]
            for states in self.structures
        ]
        calls = [[(args,) for _, args in group] for group in groups]
        outcomes = self.run_on_eager(self.op.reference_op, calls)
        for (reference, args), outcome in zip(itertools.chain(*groups), outcomes, strict=True):
            reference.runs.remember(args, outcome)


class CheckedDerivation(Derivation, frozen=True):
    """A derived call with a check of its own."""

    def check(self, state: CaseState, round_: Round) -> None:
        """Add to `state`, which has been through the stages as if it were not derived."""
        raise NotImplementedError


def request_for(states: Sequence[CaseState], outputs: Specs = (), epoch: int = 0) -> Request:
    return Request([each.case for each in states], outputs, states[0].seconds, epoch=epoch)


def with_outcomes(
    structures: Sequence[Structure], results: Results
) -> Iterator[tuple[CaseState, Call, Outcome]]:
    for states, answers in zip(structures, results, strict=True):
        for state, outcomes in zip(states, answers, strict=True):
            for call, outcome in zip(state.calls, outcomes, strict=True):
                yield state, call, outcome
