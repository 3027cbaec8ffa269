"""Tells a defect that earlier calls cause from one that a call shows alone."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from opwitness.model.case import Case
from opwitness.model.kinds import as_stateful
from opwitness.model.problem import Problem, Verdict


def blame_earlier_calls(problem: Problem, where: str) -> Problem:
    """The problem as `stateful`. `where` says where the call is right."""
    detail = f"call {problem.call + 1} is right {where}, but here: {problem.detail}"
    return replace(problem, symptom=as_stateful(problem.symptom), detail=detail)


def run_in_turn(case: Case, in_one_process: Callable[[Sequence[Case]], list[Verdict]]) -> Verdict:
    """The verdict on the last of several calls that share a process, and no instance."""
    singles = [case.with_calls(args).with_plan(separate=False) for args in case.calls]
    *before, after = in_one_process(singles)
    if not after.problems or not before:
        return after
    (alone,) = in_one_process(singles[-1:])
    own_symptoms, planned = {p.symptom for p in alone.problems}, tuple(v.planned for v in before)
    problems = {}
    for problem in after.problems:
        if problem.symptom in own_symptoms:
            problem = replace(problem, instead=problem.instead or singles[-1])
        else:
            problem = replace(problem, call=len(before), instead=None, planned_before=planned)
            problem = blame_earlier_calls(problem, "in a fresh process")
        problems[problem.symptom] = problem
    return replace(after, problems=tuple(problems.values()))
