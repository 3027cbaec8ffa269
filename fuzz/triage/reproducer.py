"""Keeps the simplest case so far that shows one symptom."""

import time
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from opwitness.fuzz.generation.features import features_of
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.shrink.sort_key import SortKey, sort_key
from opwitness.model.case import Case, first_difference
from opwitness.model.extent import Occurrence
from opwitness.model.outcome import DEATHS
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.oracles.runner import Runner
from opwitness.oracles.sandbox.process import SHORT_TIME_LIMIT

_MOST_RUNS, _MOST_HUGE_RUNS = 4000, 8
_SLOW_SECONDS = 0.5


class Reproducer:
    def __init__(
        self,
        runner: Runner,
        op: Op,
        case: Case,
        problem: Problem,
        *,
        deadline: float | None = None,
        admits: Callable[[Case, Occurrence], bool],
        always_fresh: bool = False,
        tries: int = 1,
    ) -> None:
        """A flaky symptom takes several `tries` before an edit can be said to have lost it."""
        self._tries = tries
        self.op = op
        self.case = case
        self.problem = problem
        self.is_minimal = False  # Set once no edit helps any more.
        self._runs = self._huge_runs = 0
        self.runner = runner
        self._deadline = deadline
        self._admits = admits
        self._always_fresh = always_fresh
        self.sort_key = self._measure(case)
        self._broken = op.spec.all_broken(case)
        self._kinships = [op.edit_filter(args) for args in case.calls] if op.edit_filter else []
        self._tried: set[object] = set()
        kernels = runner.target.executor
        self._compiled = (
            kernels if runner.target.is_lowered and self.symptom.path == "kernel" else None
        )
        self._programs: set[str] = set()

    @property
    def symptom(self) -> Symptom:
        return self.problem.symptom

    @property
    def exhausted(self) -> bool:
        late = self._deadline is not None and time.time() > self._deadline
        return late or self._runs >= _MOST_RUNS

    @property
    def is_frugal(self) -> bool:
        return self._compiled is not None or self.case.plan.huge is not None

    def can_afford(self, case: Case) -> bool:
        """Past the budget, only the values of the best case so far may change."""
        if self._compiled is None:
            return self._huge_runs < _MOST_HUGE_RUNS
        has_budget = len(self._programs) < (self._compiled.shrinking_budget or 0)
        return has_budget or self._program_of(case) == self._program_of(self.case)

    def _program_of(self, case: Case) -> str:
        """A death takes the program with it, so that new values cost a compilation too."""
        assert self._compiled
        return self._compiled.program_of(case) + repr(case.calls) * (self.symptom.kind in DEATHS)

    def renew_budget(self, share: float) -> None:
        budget = (self._compiled and self._compiled.shrinking_budget) or 0
        self._programs = set(list(self._programs)[: int(budget * (1 - share))])

    def is_comparable(self, case: Case) -> bool:
        """Whether an edit has left a well-formed case that is no more illegal than it was."""
        later = () if case.plan.separate else case.calls[1:]
        if any(first_difference(self.op.schema, case.first_call, args) for args in later):
            return False
        ranks = {label: tensor.ndim for label, tensor in case.tensors.items()}
        if any(ranks.get(label) != len(shape) for label, shape in case.plan.bounds):
            return False
        if not self.can_afford(case):
            return False
        if self._kinships and not all(any(kin(a) for kin in self._kinships) for a in case.calls):
            return False
        return self.op.spec.all_broken(case) <= self._broken

    def repaired(self, case: Case) -> Case:
        return (
            case
            if len(case.calls) > 1
            else case.with_calls(self.op.repaired(case.first_call, self._broken))
        )

    def run(self, cases: Sequence[Case]) -> list[Verdict]:
        for _ in range(self._tries - 1):
            if any(map(self.find, verdicts := self._examine_once(cases))):
                return verdicts
        return self._examine_once(cases)

    def _examine_once(self, cases: Sequence[Case]) -> list[Verdict]:
        self._runs += 1
        if self._compiled and self._compiled.can_express(cases[0]):
            self._programs.add(self._program_of(cases[0]))
        is_sequence = len(cases[0].calls) > 1 and not cases[0].plan.separate
        has_state = is_sequence and self.symptom.path == "kernel" and not self.is_frugal
        if self._always_fresh or has_state:
            self.runner.restart(self.symptom.path)
        # Every step towards a smaller hang costs the whole limit.
        limit = SHORT_TIME_LIMIT if self.symptom.kind == "hang" else None
        started = time.monotonic()
        verdicts = self.runner.run(self.op.spec, cases, only=self.symptom.path, time_limit=limit)
        # A lookup in a huge table is as quick as any call, and so is shrunk to the end.
        self._huge_runs += bool(cases[0].plan.huge) and time.monotonic() - started > _SLOW_SECONDS
        return verdicts

    def find(self, verdict: Verdict) -> Problem | None:
        for problem in verdict.problems:
            symptom = problem.symptom
            # One misread input trips different checks, depending on the options.
            if symptom.kind == "rejects-valid":
                symptom = replace(symptom, site=self.symptom.site, function=self.symptom.function)
            if symptom == self.symptom and not problem.instead:
                return problem
        return None

    def is_promising(self, case: Case) -> bool:
        """Whether an edit gives a case that is worth running: new, comparable and simpler."""
        key = (case.plan, *(tuple(args.values()) for args in case.calls))
        if key in self._tried:
            return False
        self._tried.add(key)
        return (
            case != self.case and self.is_comparable(case) and self._measure(case) < self.sort_key
        )

    def consider(self, cases: Sequence[Case]) -> bool:
        """Whether any of one structure's cases shows the symptom. Keeps it if it is simpler."""
        showing = [
            (self._measure(case), payload, problem)
            for payload, (case, verdict) in enumerate(zip(cases, self.run(cases), strict=True))
            if (problem := self.find(verdict))
        ]
        if not showing:
            return False
        measure, payload, problem = min(showing)
        if not self._admits(
            cases[payload], Occurrence.of(problem, features_of(self.op, cases[payload]))
        ):
            return False
        if measure < self.sort_key:
            self.case, self.problem, self.sort_key = cases[payload], problem, measure
        return True

    def forget_attempts(self) -> None:
        self._tried.clear()

    def _measure(self, case: Case) -> SortKey:
        return sort_key(case, features_of(self.op, case))
