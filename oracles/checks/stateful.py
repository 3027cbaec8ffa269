"""Judges a call that follows others in one process, each on an instance of its own."""

from collections.abc import Sequence
from typing import Protocol

from msgspec.structs import replace

from opwitness.model.case import Case
from opwitness.model.paths import PATHS
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.oracles.op_spec import OpSpec


class Runner(Protocol):
    def restart(self, path: str) -> None: ...

    def run(self, op_spec: OpSpec, cases: Sequence[Case], *, only: str | None) -> list[Verdict]: ...


def run_in_turn(runner: Runner, op_spec: OpSpec, case: Case, only: str | None) -> Verdict:
    """The last call's verdict. A problem that it shows only after the others is `stateful`."""
    singles = [case.with_calls(args).with_plan(separate=False) for args in case.calls]
    *before, after = _verdicts_in_one_process(runner, op_spec, singles, only)
    if not after.problems or not before:
        return after
    (alone,) = _verdicts_in_one_process(runner, op_spec, singles[-1:], only)
    own_symptoms = {each.symptom for each in alone.problems}
    problems = (
        replace(each, instead=each.instead or singles[-1])
        if each.symptom in own_symptoms
        else _as_stateful(each, before)
        for each in after.problems
    )
    return replace(after, problems=tuple({each.symptom: each for each in problems}.values()))


def _verdicts_in_one_process(
    runner: Runner, op_spec: OpSpec, cases: Sequence[Case], only: str | None
) -> list[Verdict]:
    for path in [only] if only else PATHS:
        runner.restart(path)
    return [runner.run(op_spec, [case], only=only)[0] for case in cases]


def _as_stateful(problem: Problem, before: Sequence[Verdict]) -> Problem:
    return replace(
        problem,
        symptom=Symptom(problem.symptom.op, problem.symptom.path, "stateful"),
        detail=f"call {len(before) + 1} is right in a fresh process, but here: {problem.detail}",
        call=len(before),
        instead=None,
        planned_before=tuple(each.planned for each in before),
    )
