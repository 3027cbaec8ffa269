"""From a case that failed once to a finding: confirm, shrink, confirm again, and describe."""

import time
from collections.abc import Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from opwitness.fuzz.op import Op
from opwitness.fuzz.shrink import describe, unconfirmed
from opwitness.fuzz.shrink.feature_moves import (
    dtype_slots,
    edit_tensors,
    retype,
    with_distinct_values,
)
from opwitness.fuzz.shrink.passes import shrink
from opwitness.fuzz.shrink.pursuit import Pursuit
from opwitness.fuzz.shrink.suspect import Suspect
from opwitness.model.case import Case, tensors_in
from opwitness.model.dtypes import HALVES
from opwitness.model.extent import Occurrence
from opwitness.model.finding import Finding
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.model.routes import ANY_LAYOUT
from opwitness.model.signature import Signature
from opwitness.model.tensor import Tensor
from opwitness.oracles.confirmation import (
    TRIES,
    confirm,
    examine_afresh,
    reproduction_rate,
    within_deadline,
)
from opwitness.oracles.examiner import Examiner

# Shrinking stops at the deadline. Describing what it has reached may take this much longer.
_SECONDS_TO_DESCRIBE = 0.5


def make_finding(
    examiner: Examiner,
    op: Op,
    suspect: Suspect,
    *,
    known: Sequence[Signature] = (),
    deadline: float | None = None,
    surveys: bool = False,
) -> Finding | None:
    """`None` if the suspect fails only as a `known` defect does, or by no fault of the code's.

    With `surveys`, the finding also gets the extent that a record of it needs.
    """
    with np.errstate(all="ignore"):
        return _Investigation(examiner, op, known, deadline, surveys).run(suspect)


class _Investigation:
    def __init__(
        self,
        examiner: Examiner,
        op: Op,
        known: Sequence[Signature],
        deadline: float | None,
        surveys: bool,
    ) -> None:
        self._examiner, self._op, self._known = examiner, op, known
        self._deadline, self._surveys = deadline, surveys
        self._last_moment = deadline and deadline + _SECONDS_TO_DESCRIBE

    def run(self, suspect: Suspect) -> Finding | None:
        if not self._admits(suspect.case, suspect.occurrence):
            hidden = self._with_plain_values(suspect)
            return self.run(hidden) if hidden else None
        if suspect.symptom.kind == "hang":
            return self._hang(suspect)
        if problem := self._confirm(suspect):
            confirmed = replace(suspect, problem=problem)
            return self._shrunk(confirmed) or self._unshrunk(confirmed, problem)
        return self._unconfirmed(suspect)

    def _with_plain_values(self, suspect: Suspect) -> Suspect | None:
        """A failure of the same structure that no known defect explains.

        A structure is judged by its first failing payload, so a recorded defect that needs
        certain values would hide one that needs only the structure.
        """
        if not any(each.is_recorded_for_some_values for each in self._known):
            return None
        examiner, op, symptom = self._examiner, self._op, suspect.symptom
        plain = with_distinct_values(suspect.case)
        examine = partial(examiner.examine, op.semantics, [plain], only=symptom.path)
        for verdict in within_deadline(examiner, self._last_moment, examine) or ():
            for problem in verdict.problems:
                found = Suspect.of(op, plain, problem)
                if problem.symptom.key == symptom.key and not self._explaining(found.occurrence):
                    return found
        return None

    def _hang(self, suspect: Suspect) -> Finding | None:
        """Each check waits out the limit, so only the witness gets one, and only in good time."""
        if self._has_time_for_a_hang() and (finding := self._shrunk(suspect)):
            return finding
        is_to_check = suspect.is_hasty or self._has_time_for_a_hang()
        return self._unshrunk(suspect, self._confirm(suspect) if is_to_check else suspect.problem)

    def _has_time_for_a_hang(self) -> bool:
        return self._deadline is None or time.time() + self._examiner.time_limit < self._deadline

    def _explaining(self, occurrence: Occurrence) -> list[Signature]:
        return [each for each in self._known if each.explains(occurrence)]

    def _admits(self, case: Case, occurrence: Occurrence) -> bool:
        """Keeps a rare defect from sliding into a common one with the same symptom."""
        explaining = self._explaining(occurrence)
        return all(self._stands_apart(case, occurrence.symptom, each) for each in explaining)

    def _accepts(self, suspect: Suspect, problem: Problem) -> bool:
        return self._admits(suspect.case, Occurrence.of(problem, suspect.features))

    def _confirm(self, suspect: Suspect) -> Problem | None:
        case, accepts = suspect.case, partial(self._accepts, suspect)
        return confirm(self._examiner, self._op.semantics, case, suspect.symptom, TRIES, accepts)

    def _unconfirmed(self, suspect: Suspect) -> Finding | None:
        examiner, op, path = self._examiner, self._op, suspect.symptom.path
        has_state = any(
            each.symptom.key == (op.name, path, "stateful") and each.reaches(suspect.occurrence)
            for each in self._known
        )
        is_explained = bool(self._explaining(suspect.occurrence))
        if has_state or is_explained or not examiner.target.tests(op.name, path):
            return None
        if unconfirmed.is_not_the_codes_fault(examiner, op, suspect):
            return None
        pursue = partial(unconfirmed.pursue, examiner, op, suspect, partial(self._accepts, suspect))
        if pursued := within_deadline(examiner, self._last_moment, pursue):
            return self._shrunk(pursued) or self._unshrunk(pursued, pursued.problem)
        return describe.as_it_is(examiner.target, op, suspect.case, suspect.problem, rate=0.0)

    def _unshrunk(self, suspect: Suspect, problem: Problem | None) -> Finding | None:
        if problem is None:
            return None
        return describe.as_it_is(self._examiner.target, self._op, suspect.case, problem)

    def _shrunk(self, suspect: Suspect) -> Finding | None:
        """`None` if time runs out, or if what it shrinks to passes in a fresh process."""
        in_time = partial(within_deadline, self._examiner, self._last_moment)
        if (shrunk := in_time(partial(self._shrink, suspect))) is None:
            return None
        pursuit, problem = shrunk
        finding = in_time(partial(describe.describe, pursuit, problem))
        if finding is None:
            return describe.as_it_is(self._examiner.target, self._op, pursuit.case, problem)
        if self._surveys and finding.shrunk:
            finding = (
                in_time(partial(describe.with_extent, pursuit, finding, self._known)) or finding
            )
        return replace(finding, first_seen=suspect.problem)

    def _shrink(self, suspect: Suspect) -> tuple[Pursuit, Problem] | None:
        examiner, op, case, symptom = self._examiner, self._op, suspect.case, suspect.symptom
        is_hang, is_slow = symptom.kind == "hang", examiner.target.is_slow_on(case)
        is_flaky = not is_slow and reproduction_rate(examiner, op.semantics, case, symptom) < 1
        start = partial(
            Pursuit,
            examiner,
            op,
            case,
            suspect.problem,
            deadline=self._deadline,
            admits=self._admits,
            tries=2 * TRIES if is_flaky else 1,
        )
        # Sharing a process between attempts is quick, but a step may then owe its failure to it.
        for fresh in (False,) if is_hang or is_slow else (False, True):
            recording = None if is_hang else suspect.recording
            pursuit = shrink(partial(start, always_fresh=fresh), recording)
            tries = 4 * TRIES if is_flaky else TRIES
            if final := confirm(examiner, op.semantics, pursuit.case, pursuit.symptom, tries):
                return pursuit, final
        return None

    def _stands_apart(self, case: Case, symptom: Symptom, known: Signature) -> bool:
        """Whether the same values pass in a plain layout and dtype, unlike the known defect's."""
        if not known.can_hide_others:
            return False
        needed = {name for route in known.routes for name in route}
        labels = [label for label, _ in tensors_in(case.calls[0])]
        free = [label for label in labels if not needed & {f"{label}.layout", f"{label}.offset"}]
        plain = edit_tensors(case, () if ANY_LAYOUT in needed else free, Tensor.contiguous)
        slots = dtype_slots(self._op, case)
        if needed.isdisjoint(slots):
            halves = [slot for slot, dtype in slots.items() if dtype in HALVES]
            plain = retype(plain, halves, "float32")
        if plain == case:
            return False
        (verdict,) = self._examiner.examine(self._op.semantics, [plain], only=symptom.path)
        return verdict.compared and all(p.symptom.path != symptom.path for p in verdict.problems)


def findings_in(
    examiner: Examiner, op: Op, case: Case, *, surveys: bool = False
) -> tuple[Verdict, list[Finding]]:
    """Judge a user's case, and shrink each of its problems."""
    verdict = examine_afresh(examiner, op.semantics, case)
    suspects = [Suspect.of(op, case, problem) for problem in verdict.problems]
    tests = examiner.target.tests
    findings = (
        make_finding(examiner, op, each, surveys=surveys and tests(op.name, each.symptom.path))
        for each in suspects
    )
    return verdict, [finding for finding in findings if finding]
