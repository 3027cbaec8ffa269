"""Replays a failure in fresh processes, since earlier calls may have caused it."""

from collections.abc import Callable
from typing import TypeVar

from opwitness.model.case import Case
from opwitness.model.kinds import kind_of
from opwitness.model.paths import EAGER, KERNEL
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.runner import Runner
from opwitness.system.deadline import OutOfTime, interrupting_at

T = TypeVar("T")

# A failure that shows a third of the time is then confirmed nine times in ten.
TRIES = 6
FLAKY_TRIES = 20


def run_afresh(runner: Runner, op_spec: OpSpec, case: Case, path: str | None = None) -> Verdict:
    # Eager is every path's reference, and an earlier illegal call may have corrupted its heap.
    runner.restart(EAGER.name, path or KERNEL.name)
    return runner.run(op_spec, [case], only=path)[0]


def confirm(
    runner: Runner,
    op_spec: OpSpec,
    case: Case,
    symptom: Symptom,
    tries: int = TRIES,
    accepts: Callable[[Problem], bool] = lambda _: True,
) -> Problem | None:
    tries = min(tries, runner.effort_for(case, symptom.path).most_tries)
    for _ in range(1 if kind_of(symptom).is_timeout else tries):
        for problem in run_afresh(runner, op_spec, case, symptom.path).problems:
            if problem.symptom == symptom and not problem.instead and accepts(problem):
                return problem
    return None


def within_deadline(runner: Runner, deadline: float | None, work: Callable[[], T]) -> T | None:
    """The work's result; `None` if the deadline passes while it waits for a call."""
    try:
        with interrupting_at(deadline):
            return work()
    except OutOfTime:
        runner.restart()
        return None


def reproduction_rate(runner: Runner, op_spec: OpSpec, case: Case, symptom: Symptom) -> float:
    """The share of fresh processes in which a confirmed failure shows."""
    shown = [True]
    usual, most = runner.effort_for(case, symptom.path).replays
    while not kind_of(symptom).is_timeout and len(shown) < (usual if all(shown) else most):
        runner.restart(symptom.path)  # Eager has been replaced since the search, to confirm it.
        shown.append(_shows(runner, op_spec, case, symptom))
    return sum(shown) / len(shown)


def seems_flaky(runner: Runner, op_spec: OpSpec, case: Case, symptom: Symptom) -> bool:
    """Whether a confirmed failure comes and goes. It tries the running processes first."""
    usual, _ = runner.effort_for(case, symptom.path).replays
    if kind_of(symptom).is_timeout or all(
        _shows(runner, op_spec, case, symptom) for _ in range(usual - 1)
    ):
        return False
    return reproduction_rate(runner, op_spec, case, symptom) < 1


def _shows(runner: Runner, op_spec: OpSpec, case: Case, symptom: Symptom) -> bool:
    problems = runner.run(op_spec, [case], only=symptom.path)[0].problems
    return any(each.symptom == symptom and not each.instead for each in problems)
