"""From a case that failed once to a finding: confirm, shrink, confirm again, and describe."""

from collections.abc import Iterable, Sequence
from functools import partial

import msgspec
import numpy as np
from msgspec.structs import replace

from opwitness.fuzz.features import features_of
from opwitness.fuzz.op import Op
from opwitness.fuzz.shrink.diagnosis import diagnose, reads_stray_memory
from opwitness.fuzz.shrink.feature_moves import dtype_slots, edit_tensors, retype
from opwitness.fuzz.shrink.passes import Recording, shrink
from opwitness.fuzz.shrink.pursuit import Pursuit
from opwitness.fuzz.shrink.trigger import find_trigger
from opwitness.model.case import Case, tensors_in
from opwitness.model.dtypes import HALVES
from opwitness.model.expectation import Expectation
from opwitness.model.finding import Finding
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.model.signature import ANY_LAYOUT, Features, Signature
from opwitness.model.tensor import Tensor
from opwitness.oracles.confirmation import TRIES, confirm, examine_afresh, reproduction_rate
from opwitness.oracles.examiner import Examiner
from opwitness.oracles.targets.base import Target


class Suspect(msgspec.Struct, frozen=True):
    """A case that failed, perhaps only because of what ran before it."""

    case: Case
    problem: Problem
    features: Features
    recording: Recording | None = None

    @classmethod
    def of(cls, op: Op, case: Case, problem: Problem, recording: Recording | None) -> "Suspect":
        if problem.instead:
            case, recording = problem.instead, None
        return cls(case, problem, features_of(op, case), recording)

    @property
    def symptom(self) -> Symptom:
        return self.problem.symptom


def make_finding(
    examiner: Examiner,
    op: Op,
    suspect: Suspect,
    *,
    known: Sequence[Signature] = (),
    deadline: float | None = None,
    or_as_given: bool = False,
) -> Finding | None:
    """`None` if the suspect does not fail in a fresh process, or only as a `known` defect does.

    With `or_as_given`, one whose shrunk witness passes is reported unshrunk.
    """
    symptom, case = suspect.symptom, suspect.case

    def admits(case: Case, symptom: Symptom, features: Features) -> bool:
        # Otherwise a rare defect would slide into a common one with the same symptom.
        explaining = [each for each in known if each.explains(symptom, features)]
        return all(_stands_apart(examiner, op, case, symptom, each) for each in explaining)

    with np.errstate(all="ignore"):
        if not admits(case, symptom, suspect.features):
            return None
        # A hang has already waited out the limit once, and will again when its witness is checked.
        is_hang = symptom.kind == "hang"
        problem = suspect.problem if is_hang else confirm(examiner, op.semantics, case, symptom)
        if problem is None:
            return None
        is_slow = examiner.target.is_slow_on(case)
        is_flaky = not is_slow and reproduction_rate(examiner, op.semantics, case, symptom) < 1
        tries = 2 * TRIES if is_flaky else 1
        start = partial(
            Pursuit, examiner, op, case, problem, deadline=deadline, admits=admits, tries=tries
        )
        # Sharing a process between attempts is quick, but a step may then owe its failure to it.
        for fresh in (False,) if is_hang or is_slow else (False, True):
            pursuit = shrink(
                partial(start, always_fresh=fresh), None if is_hang else suspect.recording
            )
            if final := confirm(examiner, op.semantics, pursuit.case, pursuit.symptom):
                return replace(_describe(examiner, pursuit, final), first_seen=problem)
        return _describe(examiner, start(), problem) if or_as_given else None


def _stands_apart(
    examiner: Examiner, op: Op, case: Case, symptom: Symptom, known: Signature
) -> bool:
    """Whether the same values pass in a plain layout and dtype, unlike the known defect's."""
    if not known.can_hide_others:
        return False
    needed = {name for route in known.routes for name in route}
    labels = [label for label, _ in tensors_in(case.calls[0])]
    free = [label for label in labels if not needed & {f"{label}.layout", f"{label}.offset"}]
    plain = edit_tensors(case, () if ANY_LAYOUT in needed else free, Tensor.contiguous)
    slots = dtype_slots(op, case)
    if needed.isdisjoint(slots):
        plain = retype(plain, [slot for slot, dtype in slots.items() if dtype in HALVES], "float32")
    if plain == case:
        return False
    (verdict,) = examiner.examine(op.semantics, [plain], only=symptom.path)
    return verdict.compared and all(p.symptom.path != symptom.path for p in verdict.problems)


def _describe(examiner: Examiner, pursuit: Pursuit, problem: Problem) -> Finding:
    op = pursuit.op
    trigger = find_trigger(pursuit)
    case = pursuit.case.with_plan(source=problem.plan or pursuit.case.plan.source)
    # A hang or a huge call would cost up to its whole limit again.
    is_costly = problem.symptom.kind == "hang" or case.plan.huge is not None
    others = () if is_costly else examiner.examine(op.semantics, [case])[0].problems
    return Finding(
        Signature(problem.symptom, (trigger.route,)),
        case,
        op.schema,
        problem,
        trigger.words(op, case) if pursuit.is_minimal else "not fully shrunk",
        trigger.features,
        shows=expectations_for(examiner.target, [problem, *others]),
        diagnosis=diagnose(examiner, op, case, problem) if pursuit.is_minimal else (),
        reads_stray_memory=not pursuit.is_frugal
        and reads_stray_memory(examiner, op, case, problem),
        rate=reproduction_rate(examiner, op.semantics, case, problem.symptom),
        outcomes={} if is_costly else examiner.outcomes(op.semantics, case, problem),
        is_illegal=any(op.semantics.broken_rules(case))
        or bool(problem.symptom.rule or case.plan.dtypes),
        shrunk=pursuit.is_minimal,
        under_test=examiner.target.tests(op.name, problem.symptom.path),
    )


def expectations_for(target: Target, problems: Iterable[Problem]) -> tuple[Expectation, ...]:
    kinds = dict.fromkeys((p.symptom.op, p.symptom.path, p.symptom.kind) for p in problems)
    return tuple(Expectation(target.owner(op, path), path, kind) for op, path, kind in kinds)


def findings_in(examiner: Examiner, op: Op, case: Case) -> tuple[Verdict, list[Finding]]:
    """Judge a user's case, and shrink each of its problems."""
    verdict = examine_afresh(examiner, op.semantics, case)
    suspects = [Suspect.of(op, case, problem, None) for problem in verdict.problems]
    findings = (make_finding(examiner, op, suspect, or_as_given=True) for suspect in suspects)
    return verdict, [finding for finding in findings if finding]
