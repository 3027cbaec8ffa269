"""Judges a call that follows others in one process, each on an instance of its own."""

from collections.abc import Sequence
from typing import Protocol

from msgspec.structs import replace

from opwitness.model.case import Case
from opwitness.model.problem import PATHS, Problem, Symptom, Verdict
from opwitness.oracles.semantics import Semantics


class Runner(Protocol):
    def restart(self, path: str) -> None: ...

    def examine(self, semantics: Semantics, cases: Sequence[Case]) -> list[Verdict]: ...


def examine_in_turn(runner: Runner, semantics: Semantics, case: Case) -> Verdict:
    """The last call's verdict. A problem that it shows only after the others is `stateful`."""
    singles = [case.with_calls(args).with_plan(separate=False) for args in case.calls]
    after = _last_verdict(runner, semantics, singles)
    if not after.problems or len(singles) == 1:
        return after
    alone = {each.symptom for each in _last_verdict(runner, semantics, singles[-1:]).problems}
    problems = (
        replace(each, instead=each.instead or singles[-1])
        if each.symptom in alone
        else _as_stateful(each, len(singles))
        for each in after.problems
    )
    return replace(after, problems=tuple({each.symptom: each for each in problems}.values()))


def _last_verdict(runner: Runner, semantics: Semantics, cases: Sequence[Case]) -> Verdict:
    for path in PATHS:
        runner.restart(path)
    return [runner.examine(semantics, [case])[0] for case in cases][-1]


def _as_stateful(problem: Problem, calls: int) -> Problem:
    symptom = Symptom(problem.symptom.op, problem.symptom.path, "stateful")
    detail = f"call {calls} is right in a fresh process, but here: {problem.detail}"
    return replace(problem, symptom=symptom, detail=detail, call=calls - 1, instead=None)
