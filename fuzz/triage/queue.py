"""Decides which failing cases are worth shrinking, and hands the findings to `FindingSet`.

Candidates of one op, path and kind are taken one at a time and in the order of their chunks, so the
findings do not depend on how the work was scheduled. Only a timed run lets a new symptom overtake a
repeat: a failure whose symptom already has a finding that is not known.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

from opwitness.fuzz.triage.candidate import Candidate, Recalled
from opwitness.fuzz.triage.finding_set import FindingSet
from opwitness.model.effort import FULL, Effort
from opwitness.model.finding import Finding
from opwitness.model.kinds import as_stateful, kind_of
from opwitness.model.names import is_private
from opwitness.model.problem import Symptom, SymptomKey
from opwitness.model.signature import Signature

# While the run may yet pass, at least one in 2 to this power is still examined.
_MOST_HALVINGS_UNBLOCKED = 4
_AUDITS_BEFORE_SAMPLING = 16
_TRIES_WHEN_LATE = 3
_SKIPPED_CRASHES = 0.8
_STRUCTURE = (".dtype", ".layout")
_PENDING_TO_LOOK_AT, _PENDING_PER_QUEUE = 400, 24


class Triage:
    def __init__(
        self,
        findings: FindingSet,
        tests: Callable[[str, str], bool],
        recorded: Collection[SymptomKey] = (),
        effort: Effort = FULL,
        with_failure: Callable[[Candidate, Finding], Finding] = lambda _, finding: finding,
    ) -> None:
        """`tests` says whether an op's path is under test, and `recorded` what the corpus has.

        `with_failure` revises a finding for a failure that it explains.
        """
        self._with_failure = with_failure
        self._findings, self._tests, self._effort = findings, tests, effort
        self._to_recall = {key for key in recorded if tests(*key[:2])}
        self._records: dict[SymptomKey, list[Signature]] = {}
        self._unreported: dict[SymptomKey, list[Candidate]] = {}  # The records' witnesses.
        self._waiting: dict[SymptomKey, deque[Candidate]] = {}
        self._repeats: dict[SymptomKey, deque[Candidate]] = {}  # Those that were overtaken.
        self._busy: dict[SymptomKey, Candidate | None] = {}
        self._left: dict[SymptomKey, list[Candidate]] = {}  # For lack of time.
        self._turns: Counter[SymptomKey] = Counter()
        self._late_turns: Counter[SymptomKey] = Counter()
        self._fruitless: Counter[object] = Counter()
        self._passed_over: Counter[object] = Counter()
        self._audits: Counter[object] = Counter()

    def add(self, candidates: Iterable[Candidate]) -> None:
        for candidate in candidates:
            self._waiting.setdefault(candidate.symptom.key, deque()).append(candidate)
            self._repeats.setdefault(candidate.symptom.key, deque())

    def costly_defects(self, op: str) -> tuple[tuple[Signature, float], ...]:
        """The op's found defects that are slow to hit, with the share of their cases to skip."""
        signatures = [each.signature for each in self._findings if each.case.op == op]
        return tuple((each, share) for each in signatures if (share := self._skipped_share(each)))

    def _skipped_share(self, signature: Signature) -> float:
        if signature.kind.kills_process:
            return 1.0 if signature.kind.is_timeout else _SKIPPED_CRASHES
        return self._effort.skipped_share if signature.symptom.is_in_kernel else 0.0

    def next_task(
        self, is_due: Callable[[str, str], bool], *, is_late: bool, takes_repeats: bool = True
    ) -> Candidate | SymptomKey | None:
        """A candidate to shrink and `settle`, or the key of records for `take_recalled`."""
        idle = [
            key
            for key, waiting in self._waiting.items()
            if (waiting or (takes_repeats and self._repeats[key])) and key not in self._busy
        ]
        for key in sorted(idle, key=self._place_in_line):
            if not is_due(*key[:2]):
                continue
            if key in self._to_recall:
                self._busy[key] = None
                return key
            if candidate := self._next_in(key, is_late, takes_repeats):
                self._busy[key] = candidate
                self._turns[key] += 1
                return candidate
        return None

    def _place_in_line(self, key: SymptomKey) -> tuple[object, ...]:
        """Taking turns, and grave kinds first, keeps minor findings from using up a short run."""
        symptom = Symptom(*key)
        is_minor = kind_of(symptom).is_mild, is_private(symptom.op)
        return not symptom.is_in_kernel, self._turns[key], *is_minor, key

    def take_recalled(self, key: SymptomKey, recalled: Recalled) -> None:
        del self._busy[key]
        self._to_recall.discard(key)
        self._records[key] = [each.record for each in recalled.witnesses if each.record]
        self._unreported[key] = list(recalled.witnesses)
        self._waiting[key].extendleft(recalled.regressions)

    def _next_in(self, key: SymptomKey, is_late: bool, takes_repeats: bool) -> Candidate | None:
        while waiting := self._waiting[key] or (takes_repeats and self._repeats[key]):
            if witness := self._unreported_witness_of(waiting[0]):
                return witness
            candidate = waiting.popleft()
            if candidate.is_regression:
                return candidate
            if explaining := self._explaining(candidate):
                if not self._is_excused(candidate):
                    self._findings.widen(occurrence := candidate.occurrence)
                    self._findings.revise(occurrence, partial(self._with_failure, candidate))
                may_audit = not is_late and (takes_repeats or not self.is_repeat(candidate))
                if may_audit and self._is_worth_auditing(candidate, explaining):
                    return candidate
            elif not takes_repeats and self.is_repeat(candidate):
                self._repeats[key].append(candidate)
            elif is_late and not self._may_take_overtime(candidate):
                self._left.setdefault(key, []).append(candidate)
            elif is_late or self._has_its_turn(candidate):
                return candidate
        return None

    def _unreported_witness_of(self, candidate: Candidate) -> Candidate | None:
        """The corpus's witness for the candidate's defect, if that has not been reported yet."""
        witnesses = self._unreported.get(candidate.symptom.key, [])
        for witness in list(witnesses):
            if witness.record and witness.record.explains(candidate.occurrence):
                witnesses.remove(witness)
                if not self._findings.has_known(witness.occurrence):
                    return witness
        return None

    def _is_excused(self, candidate: Candidate) -> bool:
        records = self._records.get(candidate.symptom.key, ())
        return any(record.explains(candidate.occurrence) for record in records)

    def signatures_for(self, candidate: Candidate) -> list[Signature]:
        """The defects that it could be. Under test, a known one stands only for its record."""
        op, path, _ = key = candidate.symptom.key
        found = self._findings.signatures(key, with_known=not self._tests(op, path))
        stateful = self._findings.signatures(as_stateful(candidate.symptom).key, with_known=True)
        return [*self._records.get(key, ()), *found, *(s for s in stateful if s.symptom.key != key)]

    def _explaining(self, candidate: Candidate) -> list[Signature]:
        occurrence = candidate.occurrence
        return [each for each in self.signatures_for(candidate) if each.explains(occurrence)]

    def is_explained(self, candidate: Candidate) -> bool:
        return bool(self._explaining(candidate))

    def is_repeat(self, candidate: Candidate) -> bool:
        return self._findings.has_symptom(candidate.symptom)

    def _is_worth_auditing(self, candidate: Candidate, explaining: list[Signature]) -> bool:
        """Whether to check that no other defect hides behind the ones that would explain it."""
        if not self._effort.samples:
            return False
        if any(each.is_recorded_for_some_values for each in explaining):
            return True
        conditions = {name: (value,) for name, value in candidate.features.items()}
        if not all(
            each.kind.depends_on_payload and each.lacks_exact_condition(conditions)
            for each in explaining
        ):
            return False
        self._audits[candidate.symptom] += 1
        count = self._audits[candidate.symptom]
        return count % (count // _AUDITS_BEFORE_SAMPLING + 1) == 0

    def _may_take_overtime(self, candidate: Candidate) -> bool:
        key = candidate.symptom.key
        if candidate.had_short_limit or self.is_repeat(candidate):
            return False
        self._late_turns[key] += 1
        return self._late_turns[key] <= _TRIES_WHEN_LATE

    def _has_its_turn(self, candidate: Candidate) -> bool:
        sampling = _sampling_key(candidate)
        halvings = max(self._fruitless[sampling] - self._effort.patience, 0)
        if self._tests(*candidate.symptom.key[:2]) and not self._findings.is_blocked:
            halvings = min(halvings, _MOST_HALVINGS_UNBLOCKED)
        self._passed_over[sampling] += 1
        if self._passed_over[sampling] < 2**halvings:
            return False
        self._passed_over[sampling] = 0
        return True

    def settle(
        self, candidate: Candidate, finding: Finding | None
    ) -> tuple[Finding, list[str]] | None:
        """Record a shrink's result. Returns what to store, and the ids that it replaces."""
        key = candidate.symptom.key
        del self._busy[key]
        if finding is None:
            self._fruitless[_sampling_key(candidate)] += not self.is_explained(candidate)
            return None
        is_ordinary = finding.problem.symptom.key == key and not (
            candidate.record or candidate.is_regression
        )
        # A witness whose shrinking was cut short has a trigger that would pass for another defect.
        has_twin = self._findings.has_symptom(finding.problem.symptom, is_known=finding.known)
        if is_ordinary and not finding.shrunk and has_twin:
            self._fruitless[_sampling_key(candidate)] += 1
            self._left.setdefault(key, []).append(candidate)
            return None
        added = self._findings.add(finding, candidate.occurrence if is_ordinary else None)
        if added is None or not added.is_first:
            self._fruitless[_sampling_key(candidate)] += 1
        elif is_ordinary and not self.is_explained(candidate):
            # It shrank into another defect than its own, which is still to be found.
            self._waiting[key].appendleft(candidate)
        return added and (added.finding, added.replaces)

    def pending(self) -> Iterator[Candidate]:
        """The failures that have no finding yet: one of each sort, of those that wait."""
        for key, waiting in self._waiting.items():
            busy = self._busy.get(key)
            left = self._left.get(key, ())
            every = itertools.chain([busy] if busy else [], left, waiting, self._repeats[key])
            sorts: dict[object, Candidate] = {}
            for candidate in itertools.islice(every, _PENDING_TO_LOOK_AT):
                if (sort := _sort_of(candidate)) not in sorts and not self.is_explained(candidate):
                    sorts[sort] = candidate
            yield from itertools.islice(sorts.values(), _PENDING_PER_QUEUE)


def _sampling_key(candidate: Candidate) -> object:
    # State that leaks between cases makes single calls fail that only a sequence can confirm.
    return candidate.symptom, len(candidate.case.calls) > 1


def _sort_of(candidate: Candidate) -> object:
    structure = (value for name, value in candidate.features.items() if name.endswith(_STRUCTURE))
    error = candidate.problem.error
    return candidate.symptom, frozenset(structure), error and error.is_gross
