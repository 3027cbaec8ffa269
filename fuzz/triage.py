"""Decides which failing cases are worth shrinking, and hands the findings to `FindingSet`.

Suspects of one op, path and kind are taken one at a time and in the order of their chunks, so the
findings do not depend on how the work was scheduled.
"""

import itertools
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator

from opwitness.fuzz.finding_set import FindingSet
from opwitness.fuzz.known import Recalled
from opwitness.fuzz.shrink.suspect import Suspect
from opwitness.model.finding import Finding
from opwitness.model.problem import SymptomKey
from opwitness.model.routes import Route
from opwitness.model.signature import Signature

# After this many shrinks of one symptom that brought no new finding, suspects are only sampled.
_PATIENCE = 4
# While the run may yet pass, at least one in 2 to this power is still examined.
_MOST_HALVINGS_UNBLOCKED = 4
_AUDITS_BEFORE_SAMPLING = 16
_TRIES_WHEN_LATE = 3
_SKIPPED_SHARE = {"hang": 1.0, "crash": 0.8, "memory": 0.8}
_SKIPPED_IF_FRUGAL = 0.8
_STRUCTURE = (".dtype", ".layout")
_PENDING_TO_LOOK_AT, _PENDING_PER_QUEUE = 400, 24


class Triage:
    def __init__(
        self,
        findings: FindingSet,
        tests: Callable[[str, str], bool],
        recorded: Collection[SymptomKey] = (),
        *,
        is_frugal: bool = False,
    ) -> None:
        """`tests` says whether an op's path is under test, and `recorded` what the corpus has.

        `is_frugal` is for a target whose every structure costs a compilation.
        """
        self._findings, self._tests, self._is_frugal = findings, tests, is_frugal
        self._to_recall = {key for key in recorded if tests(*key[:2])}
        self._records: dict[SymptomKey, list[Signature]] = {}
        self._unreported: dict[SymptomKey, list[Suspect]] = {}  # The records' witnesses.
        self._waiting: dict[SymptomKey, deque[Suspect]] = {}
        self._busy: dict[SymptomKey, Suspect | None] = {}
        self._left: dict[SymptomKey, list[Suspect]] = {}  # For lack of time.
        self._turns: Counter[SymptomKey] = Counter()
        self._late_turns: Counter[SymptomKey] = Counter()
        self._fruitless: Counter[object] = Counter()
        self._passed_over: Counter[object] = Counter()
        self._audits: Counter[object] = Counter()

    def add(self, suspects: Iterable[Suspect]) -> None:
        for suspect in suspects:
            self._waiting.setdefault(suspect.symptom.key, deque()).append(suspect)

    def costly_routes(self, op: str) -> tuple[tuple[Route, float], ...]:
        return tuple(
            (route, _SKIPPED_SHARE.get(symptom.kind, _SKIPPED_IF_FRUGAL))
            for finding in self._findings
            if (symptom := finding.signature.symptom).op == op
            and (symptom.kind in _SKIPPED_SHARE or (self._is_frugal and symptom.path == "kernel"))
            for route in finding.signature.routes
            if route
        )

    def next_task(
        self, is_due: Callable[[str, str], bool], *, is_late: bool
    ) -> Suspect | SymptomKey | None:
        """A suspect to shrink for `settle`, or the key of records to check for `take_recalled`."""
        idle = [k for k, waiting in self._waiting.items() if waiting and k not in self._busy]
        # Taking turns keeps one op's many findings from using up a short run.
        for key in sorted(idle, key=lambda k: (k[1] != "kernel", self._turns[k], k)):
            if not is_due(*key[:2]):
                continue
            if key in self._to_recall:
                self._busy[key] = None
                return key
            if suspect := self._next_in(key, is_late):
                self._busy[key] = suspect
                self._turns[key] += 1
                return suspect
        return None

    def take_recalled(self, key: SymptomKey, recalled: Recalled) -> None:
        del self._busy[key]
        self._to_recall.discard(key)
        self._records[key] = [each.record for each in recalled.witnesses if each.record]
        self._unreported[key] = list(recalled.witnesses)
        self._waiting[key].extendleft(recalled.regressions)

    def _next_in(self, key: SymptomKey, is_late: bool) -> Suspect | None:
        waiting = self._waiting[key]
        while waiting:
            if witness := self._unreported_witness_of(waiting[0]):
                return witness
            suspect = waiting.popleft()
            if suspect.is_regression:
                return suspect
            if explaining := self._explaining(suspect):
                if not self._is_excused(suspect):
                    self._findings.widen(suspect.occurrence)
                if not is_late and self._is_worth_auditing(suspect, explaining):
                    return suspect
            elif is_late and not self._may_take_overtime(suspect):
                self._left.setdefault(key, []).append(suspect)
            elif is_late or self._has_its_turn(suspect):
                return suspect
        return None

    def _unreported_witness_of(self, suspect: Suspect) -> Suspect | None:
        """A recorded defect is reported by its own witness, once the search has met it."""
        witnesses = self._unreported.get(suspect.symptom.key, [])
        for witness in list(witnesses):
            if witness.record and witness.record.explains(suspect.occurrence):
                witnesses.remove(witness)
                if not self._findings.has_known(witness.occurrence):
                    return witness
        return None

    def _is_excused(self, suspect: Suspect) -> bool:
        records = self._records.get(suspect.symptom.key, ())
        return any(record.explains(suspect.occurrence) for record in records)

    def signatures_for(self, suspect: Suspect) -> list[Signature]:
        """The defects that it could be. Under test, a known one stands only for its record."""
        op, path, _ = key = suspect.symptom.key
        found = self._findings.signatures(key, with_known=not self._tests(op, path))
        stateful = self._findings.signatures((op, path, "stateful"), with_known=True)
        return [*self._records.get(key, ()), *found, *(s for s in stateful if s.symptom.key != key)]

    def _explaining(self, suspect: Suspect) -> list[Signature]:
        occurrence = suspect.occurrence
        return [each for each in self.signatures_for(suspect) if each.explains(occurrence)]

    def is_explained(self, suspect: Suspect) -> bool:
        return bool(self._explaining(suspect))

    def _is_worth_auditing(self, suspect: Suspect, explaining: list[Signature]) -> bool:
        """Whether to check that no other defect hides behind the ones that would explain it."""
        if not self._is_frugal and any(each.is_recorded_for_some_values for each in explaining):
            return True
        conditions = {name: (value,) for name, value in suspect.features.items()}
        if self._is_frugal or not all(
            each.can_hide_others and each.lacks_exact_condition(conditions) for each in explaining
        ):
            return False
        self._audits[suspect.symptom] += 1
        count = self._audits[suspect.symptom]
        return count % (count // _AUDITS_BEFORE_SAMPLING + 1) == 0

    def _may_take_overtime(self, suspect: Suspect) -> bool:
        key = suspect.symptom.key
        found = self._findings.signatures(key, with_known=False)
        if suspect.is_hasty or any(each.symptom == suspect.symptom for each in found):
            return False
        self._late_turns[key] += 1
        return self._late_turns[key] <= _TRIES_WHEN_LATE

    def _has_its_turn(self, suspect: Suspect) -> bool:
        effort = _effort_key(suspect)
        halvings = max(self._fruitless[effort] - (0 if self._is_frugal else _PATIENCE), 0)
        if self._tests(*suspect.symptom.key[:2]) and not self._findings.is_blocked:
            halvings = min(halvings, _MOST_HALVINGS_UNBLOCKED)
        self._passed_over[effort] += 1
        if self._passed_over[effort] < 2**halvings:
            return False
        self._passed_over[effort] = 0
        return True

    def settle(self, suspect: Suspect, finding: Finding | None) -> tuple[Finding, list[str]] | None:
        """Record a shrink's result. Returns what to store, and the ids that it replaces."""
        key = suspect.symptom.key
        del self._busy[key]
        if finding is None:
            self._fruitless[_effort_key(suspect)] += not self.is_explained(suspect)
            return None
        is_ordinary = finding.problem.symptom.key == key and not (
            suspect.record or suspect.is_regression
        )
        # A witness whose shrinking was cut short has a trigger that would pass for another defect.
        if is_ordinary and not finding.shrunk and self._findings.has_twin_symptom(finding):
            self._fruitless[_effort_key(suspect)] += 1
            self._left.setdefault(key, []).append(suspect)
            return None
        added = self._findings.add(finding, suspect.occurrence if is_ordinary else None)
        if added is None or not added.is_first:
            self._fruitless[_effort_key(suspect)] += 1
        elif is_ordinary and not self.is_explained(suspect):
            # It shrank into another defect than its own, which is still to be found.
            self._waiting[key].appendleft(suspect)
        return added and (added.finding, added.replaces)

    def pending(self) -> Iterator[Suspect]:
        """The failures that have no finding yet: one of each sort, of those that wait."""
        for key, waiting in self._waiting.items():
            busy = self._busy.get(key)
            every = itertools.chain([busy] if busy else [], self._left.get(key, ()), waiting)
            sorts: dict[object, Suspect] = {}
            for suspect in itertools.islice(every, _PENDING_TO_LOOK_AT):
                if (sort := _sort_of(suspect)) not in sorts and not self.is_explained(suspect):
                    sorts[sort] = suspect
            yield from itertools.islice(sorts.values(), _PENDING_PER_QUEUE)


def _effort_key(suspect: Suspect) -> object:
    # State that leaks between cases makes single calls fail that only a sequence can confirm.
    return suspect.symptom, len(suspect.case.calls) > 1


def _sort_of(suspect: Suspect) -> object:
    structure = (value for name, value in suspect.features.items() if name.endswith(_STRUCTURE))
    error = suspect.problem.error
    return suspect.symptom, frozenset(structure), error and error.is_gross
