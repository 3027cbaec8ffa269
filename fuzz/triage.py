"""Decides which failing cases are worth shrinking, and merges the findings that come of them.

Suspects of one op, path and kind are taken one at a time and in the order of their chunks, so the
findings do not depend on how the work was scheduled.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from opwitness.fuzz.shrink.complexity import complexity
from opwitness.fuzz.shrink.witness import Suspect
from opwitness.model.finding import Finding
from opwitness.model.problem import Symptom
from opwitness.model.signature import Route, Signature

_Queue = tuple[str, str, str]

# After this many shrinks of one symptom that brought no new finding, suspects are only sampled.
_PATIENCE = 4
_AUDITS_BEFORE_SAMPLING = 16
_SKIPPED_SHARE = {"hang": 1.0, "crash": 0.8, "memory": 0.8}
_SKIPPED_IF_FRUGAL = 0.8


def _queue_of(symptom: Symptom) -> _Queue:
    return symptom.op, symptom.path, symptom.kind


class Triage:
    def __init__(self, earlier: Iterable[Signature] = (), *, is_frugal: bool = False) -> None:
        """`is_frugal` is for a target whose every structure costs a compilation."""
        self._is_frugal = is_frugal
        self._earlier = list(earlier)  # From before a run was resumed.
        self._findings: dict[str, Finding] = {}
        self._waiting: dict[_Queue, deque[Suspect]] = {}
        self._busy: set[_Queue] = set()
        self._turns: Counter[_Queue] = Counter()
        self._fruitless: Counter[object] = Counter()
        self._passed_over: Counter[object] = Counter()
        self._audits: Counter[Symptom] = Counter()

    def add(self, suspects: Iterable[Suspect]) -> None:
        for suspect in suspects:
            self._waiting.setdefault(_queue_of(suspect.symptom), deque()).append(suspect)

    def signatures(self, symptom: Symptom) -> list[Signature]:
        every = (*self._earlier, *(finding.signature for finding in self._findings.values()))
        return [each for each in every if _queue_of(each.symptom) == _queue_of(symptom)]

    def costly_routes(self, op: str) -> tuple[tuple[Route, float], ...]:
        return tuple(
            (route, _SKIPPED_SHARE.get(symptom.kind, _SKIPPED_IF_FRUGAL))
            for finding in self._findings.values()
            if (symptom := finding.signature.symptom).op == op
            and (symptom.kind in _SKIPPED_SHARE or (self._is_frugal and symptom.path == "kernel"))
            for route in finding.signature.routes
            if route
        )

    def next_suspect(
        self, is_due: Callable[[str, str], bool], *, only_unseen: bool
    ) -> Suspect | None:
        """The next one to shrink, of an op and path that `is_due`. Pass its result to `settle`."""
        idle = [queue for queue in self._waiting.keys() - self._busy if is_due(*queue[:2])]
        # Taking turns keeps one op's many findings from using up a short run.
        for queue in sorted(idle, key=lambda q: (q[1] != "kernel", self._turns[q], q)):
            waiting = self._waiting[queue]
            known = self.signatures(waiting[0].symptom) if waiting else []
            while waiting:
                suspect = waiting.popleft()
                if only_unseen and self._has_had_its_turn(suspect, known):
                    continue
                if self._is_worth_shrinking(suspect, known):
                    self._busy.add(queue)
                    self._turns[queue] += 1
                    return suspect
        return None

    def count_unexamined(self) -> int:
        """How many symptoms are still waiting for a first finding."""
        unseen = set()
        for waiting in filter(None, self._waiting.values()):
            known = self.signatures(waiting[0].symptom)
            unseen |= {each.symptom for each in waiting if not self._has_had_its_turn(each, known)}
        return len(unseen)

    def _has_had_its_turn(self, suspect: Suspect, known: list[Signature]) -> bool:
        tried = self._fruitless[_effort_key(suspect)]
        return bool(tried) or any(each.symptom == suspect.symptom for each in known)

    def _is_worth_shrinking(self, suspect: Suspect, known: list[Signature]) -> bool:
        symptom = suspect.symptom
        if explaining := _explaining(suspect, known):
            conditions = {name: (value,) for name, value in suspect.features.items()}
            if self._is_frugal or not all(
                e.can_hide_others and e.lacks_exact_condition(conditions) for e in explaining
            ):
                return False
            self._audits[symptom] += 1
            return (
                self._audits[symptom] % (self._audits[symptom] // _AUDITS_BEFORE_SAMPLING + 1) == 0
            )
        key = _effort_key(suspect)
        self._passed_over[key] += 1
        if self._passed_over[key] < 2 ** max(
            self._fruitless[key] - (0 if self._is_frugal else _PATIENCE), 0
        ):
            return False
        self._passed_over[key] = 0
        return True

    def is_audit(self, suspect: Suspect) -> bool:
        """Whether a known defect would explain it, and we only check that none hides behind."""
        return bool(_explaining(suspect, self.signatures(suspect.symptom)))

    def settle(self, suspect: Suspect, finding: Finding | None) -> tuple[Finding, list[str]] | None:
        """Record a shrink's result. Returns what to store, and the ids that it replaces."""
        queue = _queue_of(suspect.symptom)
        self._busy.discard(queue)
        known = self.signatures(suspect.symptom)
        # A witness whose shrinking was cut short has a trigger that would pass for another defect.
        if finding and not finding.shrunk and any(e.symptom == suspect.symptom for e in known):
            finding = None
        if finding is None or any(finding.signature.id == each.id for each in self._earlier):
            self._fruitless[_effort_key(suspect)] += not _explaining(suspect, known)
            return None
        if twin := self._findings.get(finding.signature.id):
            self._fruitless[_effort_key(suspect)] += 1
            finding = _merge(twin, finding)
        others = [each for each in self._findings.values() if each is not twin]
        replaced = [each.signature.id for each in others if finding.absorbs(each)]
        for each in replaced:
            del self._findings[each]
        self._findings[finding.signature.id] = finding
        if not twin and not finding.signature.explains(suspect.symptom, suspect.features):
            # It shrank into another defect than its own, which is still to be found.
            self._waiting[queue].appendleft(suspect)
        return finding, replaced


def _explaining(suspect: Suspect, known: list[Signature]) -> list[Signature]:
    return [each for each in known if each.explains(suspect.symptom, suspect.features)]


def _effort_key(suspect: Suspect) -> object:
    # State that leaks between cases makes single calls fail that only a sequence can confirm.
    return suspect.symptom, len(suspect.case.calls) > 1


def _merge(old: Finding, new: Finding) -> Finding:
    best, other = sorted((old, new), key=lambda each: complexity(each.case, each.features))
    routes = list(best.signature.routes)
    routes += [route for route in other.signature.routes if route not in routes]
    signature = replace(best.signature, routes=tuple(routes))
    return replace(best, signature=signature, known=old.known or new.known)
