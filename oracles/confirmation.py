"""Replays a failure in fresh processes, since it may owe something to what ran before it."""

from collections.abc import Callable
from typing import TypeVar

from opwitness.model.case import Case
from opwitness.model.paths import PATHS
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.runner import Runner
from opwitness.system.deadline import OutOfTime, interrupting_at

T = TypeVar("T")

# A failure that shows a third of the time is then confirmed nine times in ten.
TRIES = 6
FLAKY_TRIES = 20
# Of any witness, and of one that has passed once. Fewer where each is slow.
_REPLAYS, _SLOW_REPLAYS = (4, 20), (2, 6)


def run_afresh(runner: Runner, op_spec: OpSpec, case: Case, path: str | None = None) -> Verdict:
    # Eager is every path's reference, and an earlier illegal call may have corrupted its heap.
    for each in dict.fromkeys(("eager", path or "kernel")):
        runner.restart(each)
    return runner.run(op_spec, [case], only=path)[0]


def confirm(
    runner: Runner,
    op_spec: OpSpec,
    case: Case,
    symptom: Symptom,
    tries: int = TRIES,
    accepts: Callable[[Problem], bool] = lambda _: True,
) -> Problem | None:
    # Each try at a hang could cost its whole limit.
    tries = min(tries, 2) if runner.target.is_slow_on(case) else tries
    for _ in range(1 if symptom.kind == "hang" else tries):
        for problem in run_afresh(runner, op_spec, case, symptom.path).problems:
            if problem.symptom == symptom and not problem.instead and accepts(problem):
                return problem
    return None


def within_deadline(runner: Runner, deadline: float | None, work: Callable[[], T]) -> T | None:
    """`None` if the deadline passes while the work waits for a call."""
    try:
        with interrupting_at(deadline):
            return work()
    except OutOfTime:
        for path in PATHS:
            runner.restart(path)
        return None


def reproduction_rate(runner: Runner, op_spec: OpSpec, case: Case, symptom: Symptom) -> float:
    """The share of fresh processes in which a confirmed failure shows."""
    shown = [True]
    usual, most = _SLOW_REPLAYS if runner.target.is_slow_on(case) else _REPLAYS
    while symptom.kind != "hang" and len(shown) < (usual if all(shown) else most):
        shown.append(confirm(runner, op_spec, case, symptom, tries=1) is not None)
    return sum(shown) / len(shown)
