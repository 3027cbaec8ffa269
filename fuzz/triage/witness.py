"""From a case that failed once to a finding: confirm, shrink, confirm again, and describe."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.shrink.feature_passes import (
    dtype_slots,
    edit_tensors,
    retype,
    with_distinct_values,
)
from opwitness.fuzz.triage import describe, unconfirmed
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.fuzz.triage.offer import with_offer
from opwitness.fuzz.triage.priority import rate_failure
from opwitness.fuzz.triage.reproducer import Reproducer, shrink
from opwitness.fuzz.triage.worst import as_failure, without_extreme_values
from opwitness.model.case import Case
from opwitness.model.dtypes import HALVES
from opwitness.model.extent import Occurrence
from opwitness.model.finding import Finding
from opwitness.model.kinds import as_stateful, kind_of
from opwitness.model.priority import Priority, is_at_least
from opwitness.model.problem import Problem, Symptom, Verdict
from opwitness.model.routes import ANY_LAYOUT
from opwitness.model.signature import Signature
from opwitness.model.tensor import Tensor
from opwitness.oracles.confirmation import (
    TRIES,
    confirm,
    run_afresh,
    seems_flaky,
    within_deadline,
)
from opwitness.oracles.runner import Runner

T = TypeVar("T")

# Shrinking stops at the deadline. Describing what it has reached may take this much longer.
_SECONDS_TO_DESCRIBE = 0.5


def make_finding(
    runner: Runner,
    op: Op,
    candidate: Candidate,
    *,
    known: Sequence[Signature] = (),
    deadline: float | None = None,
    surveys: bool = False,
    postpones_survey: bool = False,
) -> Finding | None:
    """Confirm, shrink and describe a candidate. With `surveys`, also measure its extent.

    `None` if it fails only as a `known` defect does, or by no fault of the code's. With
    `postpones_survey`, a survey that needs nothing but the witness is left to `surveyed`.
    """
    with np.errstate(all="ignore"):
        return _FindingMaker(runner, op, known, deadline, surveys, postpones_survey).run(candidate)


def priority_of(runner: Runner, op: Op, candidate: Candidate) -> Priority:
    """The priority of a failure's defect, which only shrinking can tell.

    It is at least the failure's own, since that may shrink into a lesser defect.
    """
    failure = runner.target, op, candidate.case, candidate.problem
    own = rate_failure(*failure)
    if own.level == "high":
        return own
    finding = make_finding(runner, op, candidate)
    found = finding.priority if finding else rate_failure(*failure, is_shrunk=False)
    return found if is_at_least(found.level, own.level) else own


def surveyed(runner: Runner, op: Op, finding: Finding, deadline: float | None) -> Finding:
    """The finding with its extent, or as it is if time runs out."""
    runner.restart(finding.problem.symptom.path)
    found = _explored(runner, op, finding, deadline, partial(describe.with_extent, others=()))
    is_offer_stale = finding.offer and found.worst != finding.worst
    return _with_offer(runner, op, found, deadline) if is_offer_stale else found


def rated_again(runner: Runner, op: Op, finding: Finding, deadline: float | None) -> Finding:
    """An earlier run's finding with its worst case, or as it is if time runs out."""
    found = _explored(runner, op, finding, deadline, describe.with_worst)
    return _with_offer(runner, op, found, deadline)


def _with_offer(runner: Runner, op: Op, finding: Finding, deadline: float | None) -> Finding:
    offered = _in_time(runner, deadline, partial(with_offer, runner, op, finding))
    return offered or replace(finding, offer=None)


def _explored(
    runner: Runner,
    op: Op,
    finding: Finding,
    deadline: float | None,
    explore: Callable[[Reproducer, Finding], Finding],
) -> Finding:
    case, problem = finding.case, finding.problem
    reproducer = Reproducer(runner, op, case, problem, admits=lambda *_: True, deadline=deadline)
    with np.errstate(all="ignore"):
        return _in_time(runner, deadline, partial(explore, reproducer, finding)) or finding


def _in_time(runner: Runner, deadline: float | None, work: Callable[[], T]) -> T | None:
    return within_deadline(runner, deadline and deadline + _SECONDS_TO_DESCRIBE, work)


@dataclass
class _FindingMaker:
    _runner: Runner
    _op: Op
    _known: Sequence[Signature]
    _deadline: float | None
    _surveys: bool
    _postpones_survey: bool

    def _in_time(self, work: Callable[..., T], *args: Any, **options: Any) -> T | None:
        return _in_time(self._runner, self._deadline, partial(work, *args, **options))

    def run(self, candidate: Candidate) -> Finding | None:
        if not self._admits(candidate.case, candidate.occurrence):
            hidden = self._with_plain_values(candidate)
            return self.run(hidden) if hidden else None
        if kind_of(candidate.symptom).is_timeout:
            return self._hang(candidate)
        if problem := self._confirm(candidate):
            confirmed = replace(candidate, problem=problem)
            return self._shrunk(confirmed) or self._unshrunk(confirmed, problem)
        return self._unconfirmed(candidate)

    def _with_plain_values(self, candidate: Candidate) -> Candidate | None:
        """A failure of the same structure that no known defect explains.

        A structure is judged by its first failing payload, so a recorded defect that needs
        certain values would hide one that needs only the structure.
        """
        if not any(each.is_recorded_for_some_values for each in self._known):
            return None
        op, symptom, plain = self._op, candidate.symptom, with_distinct_values(candidate.case)
        for verdict in self._in_time(self._runner.run, op.spec, [plain], only=symptom.path) or ():
            for problem in verdict.problems:
                found = Candidate.of(op, plain, problem)
                if problem.symptom.key == symptom.key and not self._explaining(found.occurrence):
                    return found
        return None

    def _hang(self, candidate: Candidate) -> Finding | None:
        """The finding for a hang. Confirming it takes the whole limit, so that is done once."""
        if self._has_time_for_a_hang() and (finding := self._shrunk(candidate)):
            return finding
        is_to_check = candidate.had_short_limit or self._has_time_for_a_hang()
        return self._unshrunk(
            candidate, self._confirm(candidate) if is_to_check else candidate.problem
        )

    def _has_time_for_a_hang(self) -> bool:
        return self._deadline is None or time.time() + self._runner.time_limit < self._deadline

    def _explaining(self, occurrence: Occurrence) -> list[Signature]:
        return [each for each in self._known if each.explains(occurrence)]

    def _admits(self, case: Case, occurrence: Occurrence) -> bool:
        """Whether no known defect explains it, so a rare one cannot shrink into a common one."""
        explaining = self._explaining(occurrence)
        return all(self._stands_apart(case, occurrence.symptom, each) for each in explaining)

    def _accepts(self, candidate: Candidate, problem: Problem) -> bool:
        return self._admits(candidate.case, Occurrence.of(problem, candidate.features))

    def _confirm(self, candidate: Candidate) -> Problem | None:
        case, accepts = candidate.case, partial(self._accepts, candidate)
        return confirm(self._runner, self._op.spec, case, candidate.symptom, TRIES, accepts)

    def _unconfirmed(self, candidate: Candidate) -> Finding | None:
        runner, op, path = self._runner, self._op, candidate.symptom.path
        stateful = (e for e in self._known if e.symptom.key == as_stateful(candidate.symptom).key)
        has_state = any(each.reaches(candidate.occurrence) for each in stateful)
        is_explained = bool(self._explaining(candidate.occurrence))
        if has_state or is_explained or not runner.target.tests(op.name, path):
            return None
        if candidate.case.plan.malformed and not candidate.symptom.is_in_kernel:
            return None  # Its process runs only such calls, and an earlier one has damaged it.
        if unconfirmed.has_outside_cause(runner, op, candidate):
            return None
        accepts = partial(self._accepts, candidate)
        if repeatable := self._in_time(unconfirmed.make_repeatable, runner, op, candidate, accepts):
            return self._shrunk(repeatable) or self._unshrunk(repeatable, repeatable.problem)
        return describe.as_unshrunk(runner.target, op, candidate.case, candidate.problem, rate=0.0)

    def _unshrunk(self, candidate: Candidate, problem: Problem | None) -> Finding | None:
        if problem is None:
            return None
        return describe.as_unshrunk(self._runner.target, self._op, candidate.case, problem)

    def _shrunk(self, candidate: Candidate) -> Finding | None:
        """The shrunk finding; `None` if time runs out, or it passes in a fresh process."""
        if (shrunk := self._in_time(self._shrink, candidate)) is None:
            return None
        twin = self._in_time(self._shrink_ordinary_twin, *shrunk)
        reproducer, problem = twin or shrunk
        if (finding := self._in_time(describe.describe, reproducer, problem)) is None:
            return describe.as_unshrunk(self._runner.target, self._op, reproducer.case, problem)
        if finding.signature.explains(candidate.occurrence):
            finding = describe.with_failure(
                self._runner.target, self._op, finding, candidate.case, candidate.problem
            )
        can_wait = (
            finding.rate == 1
            and reproducer.effort.samples
            and problem.symptom.key == candidate.symptom.key
            and not (reproducer.always_fresh or reproducer.kind.needs_earlier_calls)
        )
        if self._surveys and finding.shrunk and not (self._postpones_survey and can_wait):
            finding = (
                self._in_time(describe.with_extent, reproducer, finding, self._known) or finding
            )
        finding = _with_offer(self._runner, self._op, finding, self._deadline)
        return replace(finding, first_seen=candidate.problem)

    def _shrink(self, candidate: Candidate) -> tuple[Reproducer, Problem] | None:
        runner, op, case, symptom = self._runner, self._op, candidate.case, candidate.symptom
        is_hang = kind_of(symptom).is_timeout
        is_slow = not runner.effort_for(case, symptom.path).samples
        is_flaky = not is_slow and seems_flaky(runner, op.spec, case, symptom)
        start = partial(Reproducer, runner, op, case, candidate.problem, admits=self._admits)
        start = partial(start, deadline=self._deadline, tries=2 * TRIES if is_flaky else 1)
        # Sharing a process between attempts is quick, but a step may then owe its failure to it.
        for fresh in (False,) if is_hang or is_slow else (False, True):
            recording = None if is_hang else candidate.recording
            reproducer = shrink(partial(start, always_fresh=fresh), recording)
            tries = 4 * TRIES if is_flaky else TRIES
            if final := confirm(runner, op.spec, reproducer.case, reproducer.symptom, tries):
                return reproducer, final
        return None

    def _shrink_ordinary_twin(
        self, reproducer: Reproducer, problem: Problem
    ) -> tuple[Reproducer, Problem] | None:
        """Shrink again from ordinary values, if the witness's extreme ones are not needed."""
        if not (reproducer.effort.explains and reproducer.shrinker.is_minimal):
            return None
        twin = without_extreme_values(reproducer, as_failure(reproducer, reproducer.case, problem))
        return twin and self._shrink(Candidate.of(self._op, twin.case, twin.problem))

    def _stands_apart(self, case: Case, symptom: Symptom, known: Signature) -> bool:
        """Whether the same values pass in a plain layout and dtype, unlike the known defect's."""
        if not known.kind.depends_on_payload:
            return False
        needed = {name for route in known.routes for name in route}
        labels = list(case.tensors)
        free = [label for label in labels if not needed & {f"{label}.layout", f"{label}.offset"}]
        plain = edit_tensors(case, () if ANY_LAYOUT in needed else free, Tensor.contiguous)
        slots = dtype_slots(self._op, case)
        if needed.isdisjoint(slots):
            halves = [slot for slot, dtype in slots.items() if dtype in HALVES]
            plain = retype(plain, halves, "float32")
        if plain == case:
            return False
        (verdict,) = self._runner.run(self._op.spec, [plain], only=symptom.path)
        return verdict.compared and all(p.symptom.path != symptom.path for p in verdict.problems)


def findings_in(
    runner: Runner, op: Op, case: Case, *, surveys: bool = False
) -> tuple[Verdict, list[Finding]]:
    """Judge a user's case, and shrink each of its problems."""
    verdict = run_afresh(runner, op.spec, case)
    candidates = [Candidate.of(op, case, problem) for problem in verdict.problems]
    tests = runner.target.tests
    findings = (
        make_finding(runner, op, each, surveys=surveys and tests(op.name, each.symptom.path))
        for each in candidates
    )
    return verdict, [finding for finding in findings if finding]
