"""Runs edits of a failing case, and tells whether they fail in the same way."""

import time
from collections.abc import Callable, Sequence

from opwitness.fuzz.generation.draw import Recording
from opwitness.fuzz.generation.features import features_of
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.shrink.budget import ShrinkBudget
from opwitness.fuzz.shrink.edit_filter import EditFilter
from opwitness.fuzz.shrink.shrinker import Shrinker
from opwitness.fuzz.shrink.sort_key import sort_key
from opwitness.model.case import Case
from opwitness.model.extent import Occurrence
from opwitness.model.kinds import kind_of
from opwitness.model.paths import path_of
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.oracles.runner import Runner
from opwitness.oracles.sandbox.process import SHORT_TIME_LIMIT


class Reproducer:
    """Holds the simplest failing case so far, and gives the shrinker its predicate.

    `admits` can refuse a failure that is another defect's. A flaky symptom takes several `tries`
    before an edit can be said to have lost it.
    """

    def __init__(
        self,
        runner: Runner,
        op: Op,
        case: Case,
        problem: Problem,
        *,
        admits: Callable[[Case, Occurrence], bool],
        deadline: float | None = None,
        always_fresh: bool = False,
        tries: int = 1,
    ) -> None:
        self.runner, self.op, self.kind = runner, op, kind_of(problem.symptom)
        op.learn(runner)
        self.effort = runner.effort_for(case, problem.symptom.path)
        self.budget = ShrinkBudget(deadline, self.effort, self._program_of)
        self.shrinker = Shrinker(op, case, problem, self._simplest_failing, self.budget)
        self._filter = EditFilter(op, case)
        self.admits, self.always_fresh, self._tries = admits, always_fresh, tries

    @property
    def case(self) -> Case:
        return self.shrinker.case

    @property
    def problem(self) -> Problem:
        return self.shrinker.result

    @property
    def symptom(self) -> Symptom:
        return self.problem.symptom

    def is_comparable(self, case: Case) -> bool:
        """Whether an edit is one that may be run."""
        return self._filter.allows(case) and self.budget.can_afford(case, self.case)

    def run(self, cases: Sequence[Case]) -> list[Verdict]:
        for _ in range(self._tries - 1):
            if any(map(self.find, verdicts := self._run_once(cases))):
                return verdicts
        return self._run_once(cases)

    def find(self, verdict: Verdict) -> Problem | None:
        """The verdict's problem that has the symptom."""
        own = (each for each in verdict.problems if not each.instead)
        return next((p for p in own if self.kind.is_same_symptom(self.symptom, p.symptom)), None)

    def problem_in(self, case: Case) -> Problem | None:
        return self.find(self.run([case])[0]) if self.is_comparable(case) else None

    def _run_once(self, cases: Sequence[Case]) -> list[Verdict]:
        path = self.symptom.path
        is_sequence = len(cases[0].calls) > 1 and not cases[0].plan.separate
        if self.always_fresh or (is_sequence and self.symptom.is_in_kernel and self.effort.samples):
            self.runner.restart(path)
        # Every step towards a smaller hang would cost the whole limit.
        limit, started = SHORT_TIME_LIMIT if self.kind.is_timeout else None, time.monotonic()
        verdicts = self.runner.run(self.op.spec, cases, only=path, time_limit=limit)
        self.budget.charge(cases[0], time.monotonic() - started)
        return verdicts

    def _simplest_failing(self, cases: Sequence[Case]) -> tuple[Case, Problem] | None:
        failing = [
            (case, problem, features_of(self.op, case))
            for case, verdict in zip(cases, self.run(cases), strict=True)
            if (problem := self.find(verdict))
        ]
        if not failing:
            return None
        if len(failing) > 1:
            failing.sort(key=lambda each: sort_key(each[0], each[2]))
        case, problem, features = failing[0]
        # An option that has shrunk to 0 would make an ordinary defect look like a corner case.
        if problem.is_result_empty and not self.problem.is_result_empty:
            return None
        return (case, problem) if self.admits(case, Occurrence.of(problem, features)) else None

    def _program_of(self, case: Case) -> str:
        program = self.runner.executors[path_of(self.symptom)].program_of(case)
        # A crash loses the compiled program, so each further attempt counts as a compilation.
        return program + repr(case.calls) if program and self.kind.kills_process else program


def shrink(start: Callable[[], Reproducer], recording: Recording | None) -> Reproducer:
    """Shrink by edits and, unless that gives a small witness, also from the recorded choices."""
    edited = start()
    redraws = edited.kind.depends_on_payload and edited.effort.explains
    (best := edited.shrinker).shrink_case(redraws_payloads=redraws)
    if recording is None or best.is_small or not (edited.effort.samples and best.is_minimal):
        return edited
    redrawn = start()
    redrawn.shrinker.shrink_choices(recording, redrawn.runner.results_of)
    redrawn.shrinker.shrink_case(redraws_payloads=redraws)
    return redrawn if redrawn.shrinker.is_minimal and redrawn.shrinker.key < best.key else edited
