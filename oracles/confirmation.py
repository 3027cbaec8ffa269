"""Replays a failure in fresh processes, since it may owe something to what ran before it."""

from opwitness.model.case import Case
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.oracles.examiner import Examiner
from opwitness.oracles.semantics import Semantics

# A failure that shows a third of the time is then confirmed nine times in ten.
TRIES = 6
# Of any witness, and of one that has passed once. Fewer where each is slow.
_REPLAYS, _SLOW_REPLAYS = (4, 20), (2, 6)


def examine_afresh(
    examiner: Examiner, semantics: Semantics, case: Case, path: str | None = None
) -> Verdict:
    # Eager is every path's reference, and an earlier illegal call may have corrupted its heap.
    for each in dict.fromkeys(("eager", path or "kernel")):
        examiner.restart(each)
    return examiner.examine(semantics, [case], only=path)[0]


def confirm(
    examiner: Examiner,
    semantics: Semantics,
    case: Case,
    symptom: Symptom,
    *,
    tries: int = TRIES,
    anywhere: bool = False,
) -> Problem | None:
    """With `anywhere`, the same kind of failure counts whichever line or output shows it."""
    # Each try at a hang could cost its whole limit.
    tries = min(tries, 2) if examiner.target.is_slow_on(case) else tries
    for _ in range(1 if symptom.kind == "hang" else tries):
        for problem in examine_afresh(examiner, semantics, case, symptom.path).problems:
            is_alike = (problem.symptom.path, problem.symptom.kind) == (symptom.path, symptom.kind)
            if (problem.symptom == symptom or (anywhere and is_alike)) and not problem.instead:
                return problem
    return None


def reproduction_rate(
    examiner: Examiner, semantics: Semantics, case: Case, symptom: Symptom
) -> float:
    """The share of fresh processes in which a confirmed failure shows."""
    shown = [True]
    usual, most = _SLOW_REPLAYS if examiner.target.is_slow_on(case) else _REPLAYS
    while symptom.kind != "hang" and len(shown) < (usual if all(shown) else most):
        shown.append(confirm(examiner, semantics, case, symptom, tries=1) is not None)
    return sum(shown) / len(shown)
