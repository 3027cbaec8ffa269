"""Handles a failure that a fresh process does not show: it is flaky, or earlier calls caused it."""

from collections.abc import Callable, Sequence

from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.model.case import Args, Case, Plan
from opwitness.model.kinds import as_stateful, kind_of
from opwitness.model.limits import MAX_CALLS
from opwitness.model.problem import Problem
from opwitness.oracles.confirmation import confirm
from opwitness.oracles.runner import Runner

_MORE_TRIES = 24
_TIMES_TO_BELIEVE = 3


def has_outside_cause(runner: Runner, op: Op, candidate: Candidate) -> bool:
    """Whether something else explains the failure: a kill from outside, or a damaged reference.

    An earlier illegal call may have corrupted eager's heap. The code then gives the same value
    in a fresh process, where it is found right.
    """
    problem = candidate.problem
    if "SIGKILL" in problem.detail:
        return True
    if not kind_of(problem.symptom).depends_on_payload or len(candidate.case.calls) > 1:
        return False
    runner.restart(problem.symptom.path)
    outputs = runner.outcome_like(op.spec, candidate.case, problem).outputs
    if (output := problem.assertion.output or 0) >= len(outputs):
        return False
    values = outputs[output].parts.numbers()[problem.assertion.position :]
    return bool(values.size) and repr(values[0].item()) == repr(problem.assertion.got)


def make_repeatable(
    runner: Runner, op: Op, candidate: Candidate, accepts: Callable[[Problem], bool]
) -> Candidate | None:
    """The failure in a form that repeats, if one can be found."""
    case, symptom = candidate.case, candidate.symptom
    if problem := confirm(runner, op.spec, case, symptom, _MORE_TRIES, accepts):
        return Candidate.of(op, case, problem)
    last = case.calls[candidate.problem.call]
    stateful = as_stateful(symptom)

    def after(calls: Sequence[Args]) -> Problem | None:
        return confirm(runner, op.spec, _in_turn(op, calls, last), stateful, tries=1)

    for calls in ((last,), candidate.earlier, (last,) * (MAX_CALLS - 1)):
        if calls and after(calls):
            needed = _fewest(calls, after)
            problems = [after(needed) for _ in range(_TIMES_TO_BELIEVE)]
            if problems[0] and all(problems) and len(needed) < MAX_CALLS:
                return Candidate.of(op, _in_turn(op, needed, last), problems[0])
    return None


def _in_turn(op: Op, calls: Sequence[Args], last: Args) -> Case:
    return Case(op.name, (*calls, last), Plan(separate=True))


def _fewest(calls: Sequence[Args], fails: Callable[[Sequence[Args]], object]) -> Sequence[Args]:
    """Take away halves, then quarters, for as long as the failure stays."""
    parts = 2
    while len(calls) > 1 and parts <= 4:
        width = -(-len(calls) // parts)
        rests = ((*calls[:at], *calls[at + width :]) for at in range(0, len(calls), width))
        rest = next(filter(fails, rests), None)
        calls, parts = (rest, 2) if rest else (calls, 2 * parts)
    return calls
