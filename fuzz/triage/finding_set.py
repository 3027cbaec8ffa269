"""The findings of a run so far, of which each is one defect."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from opwitness.fuzz.shrink.sort_key import sort_key
from opwitness.fuzz.triage.extremes import has_extreme_values
from opwitness.model.extent import Extent, Occurrence
from opwitness.model.finding import Finding, Worst
from opwitness.model.priority import LEVELS, Level, is_at_least
from opwitness.model.problem import Symptom, SymptomKey
from opwitness.model.run import Entry
from opwitness.model.signature import Signature


class Added(NamedTuple):
    finding: Finding
    replaces: list[str]  # The ids of findings that turn out to be special cases of it.
    is_first: bool  # No finding had its id.


class FindingSet:
    def __init__(self, earlier: Iterable[Entry] = (), fail_on: Level = "low") -> None:
        """`earlier` are the findings from before the run was resumed."""
        self._fail_on = fail_on
        # One that `fail_on` lets pass is found anew, since more failures may raise its priority.
        self._earlier = {e.id: e for e in earlier if e.blocks_at(fail_on) == e.blocks_at("low")}
        self._by_key: dict[SymptomKey, dict[str, Finding]] = {}
        self._widened: dict[str, SymptomKey] = {}
        self.is_blocked = any(entry.blocking for entry in self._earlier.values())

    def __iter__(self) -> Iterator[Finding]:
        return (finding for alike in self._by_key.values() for finding in alike.values())

    def _alike(self, key: SymptomKey) -> dict[str, Finding]:
        return self._by_key.setdefault(key, {})

    def _standings(self, key: SymptomKey) -> Iterator[tuple[Signature, bool]]:
        """Each signature of this op, path and kind, and whether it is known."""
        for entry in self._earlier.values():
            if (entry.op, entry.path, entry.kind) == key:
                yield entry.signature, entry.status == "known"
        yield from ((each.signature, each.known) for each in self._alike(key).values())

    def signatures(self, key: SymptomKey, *, with_known: bool) -> list[Signature]:
        return [each for each, is_known in self._standings(key) if with_known or not is_known]

    def has(self, key: SymptomKey) -> bool:
        return any(self._standings(key))

    def has_known(self, occurrence: Occurrence) -> bool:
        standings = self._standings(occurrence.symptom.key)
        return any(is_known and each.explains(occurrence) for each, is_known in standings)

    def has_symptom(self, symptom: Symptom, *, is_known: bool = False) -> bool:
        """Whether a finding has this symptom, so that another could not change the verdict."""
        alike = self._alike(symptom.key).values()
        tolerated = {e.signature.id for e in alike if e.blocking and not self._blocks(e)}
        return any(
            each.symptom == symptom and known == is_known and each.id not in tolerated
            for each, known in self._standings(symptom.key)
        )

    def absorbing(self, finding: Finding) -> Finding | None:
        alike = self._alike(finding.signature.symptom.key).values()
        is_same = (
            e for e in alike if _is_same(e.signature, e.known, finding) and e.absorbs(finding)
        )
        return next(is_same, None)

    def add(self, finding: Finding, source: Occurrence | None = None) -> Added | None:
        """Add the finding that `source` shrank to. `None` if the run had it before it resumed."""
        finding = self._with_free_id(finding)
        alike = self._alike(finding.signature.symptom.key)
        if finding.signature.id in self._earlier:
            return None
        if twin := alike.pop(finding.signature.id, None):
            finding = _merged(twin, finding)
            if source and (extent := finding.signature.extent):
                finding = _with_extent(finding, extent.widened(source))
        replaced = [each for each in alike.values() if _supersedes(finding, each)]
        for each in replaced:
            del alike[each.signature.id]
            finding = _with_extent(_as_bad_as(finding, each), _joined_extent(finding, each))
        alike[finding.signature.id] = finding
        self.is_blocked |= self._blocks(finding)
        if source:
            self.widen(source)
        finding = alike[finding.signature.id]
        return Added(finding, [each.signature.id for each in replaced], twin is None)

    def _blocks(self, finding: Finding) -> bool:
        return finding.blocking and is_at_least(finding.priority.level, self._fail_on)

    def _with_free_id(self, finding: Finding) -> Finding:
        """The finding, with a mark added if another defect has its id."""
        taken = {
            each.id: (each, known) for each, known in self._standings(finding.problem.symptom.key)
        }
        signature = finding.signature
        for number in itertools.count(2):
            if signature.id not in taken or _is_same(*taken[signature.id], finding):
                break
            signature = replace(finding.signature, marks=(*finding.signature.marks, str(number)))
        return replace(finding, signature=signature)

    def widen(self, occurrence: Occurrence) -> None:
        """Add a failure to the extent of the new finding that explains it, if no extent has it."""
        key = occurrence.symptom.key
        explaining = [
            (each, extent)
            for each in self._alike(key).values()
            if not each.known and (extent := each.signature.extent)
            if each.signature.explains(occurrence)
        ]
        if explaining and not any(extent.covers(occurrence) for _, extent in explaining):
            finding, extent = explaining[0]
            if (wider := extent.widened(occurrence)) != extent:
                self._alike(key)[finding.signature.id] = _with_extent(finding, wider)
                self._widened[finding.signature.id] = key

    def revise(self, occurrence: Occurrence, revised: Callable[[Finding], Finding]) -> None:
        """Let a failure change the new finding that explains it, as by raising its priority."""
        alike = self._alike(key := occurrence.symptom.key)
        explaining = (e for e in alike.values() if not e.known and e.signature.explains(occurrence))
        best = min(explaining, key=lambda each: LEVELS.index(each.priority.level), default=None)
        if best and (finding := revised(best)) is not best:
            alike[finding.signature.id], self._widened[finding.signature.id] = finding, key
            self.is_blocked |= self._blocks(finding)

    def take_widened(self) -> list[Finding]:
        """The findings whose extent or priority has grown since this was last asked."""
        widened, self._widened = self._widened, {}
        return [self._alike(key)[id] for id, key in widened.items() if id in self._alike(key)]


def _is_same(signature: Signature, is_known: bool, finding: Finding) -> bool:
    mine, theirs = signature.symptom, finding.signature.symptom
    is_elsewhere = mine.site != theirs.site and mine.stable_site == theirs.stable_site
    return is_known == finding.known and not (is_elsewhere and signature.has_one_cause)


def _supersedes(new: Finding, old: Finding) -> bool:
    """A wrong value that takes an overflow to show says less than one that ordinary values do."""
    is_less_ordinary = has_extreme_values(new.case) and not has_extreme_values(old.case)
    return new.absorbs(old) and not (new.signature.kind.depends_on_payload and is_less_ordinary)


def _merged(old: Finding, new: Finding) -> Finding:
    best, other = sorted((old, new), key=lambda e: (not e.shrunk, sort_key(e.case, e.features)))
    routes = list(best.signature.routes)
    routes += [route for route in other.signature.routes if route not in routes]
    best = replace(best, signature=replace(best.signature, routes=tuple(routes)))
    return _with_extent(_as_bad_as(best, other), _joined_extent(best, other))


def _as_bad_as(finding: Finding, other: Finding) -> Finding:
    """The finding, with the priority of another of its defect. An unshrunk one's is a guess."""
    if finding.shrunk and not other.shrunk:
        return finding
    return finding.with_failure(other.worst or Worst(other.case, other.problem), other.priority)


def _joined_extent(finding: Finding, other: Finding) -> Extent | None:
    mine, theirs = finding.signature.extent, other.signature.extent
    if mine and theirs:
        return mine.joined(theirs)
    if mine:
        return mine.widened(other.occurrence)
    return theirs and replace(theirs, passed="").widened(finding.occurrence)


def _with_extent(finding: Finding, extent: Extent | None) -> Finding:
    return replace(finding, signature=replace(finding.signature, extent=extent))
