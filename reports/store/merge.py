"""Merges several runs into one."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.model.priority import LEVELS, is_at_least
from opwitness.model.routes import unplaced
from opwitness.model.run import Entry, Run, regroup
from opwitness.model.tally import Tally
from opwitness.model.trace import merge_coverage


def merge_runs(given: Mapping[Path, Run]) -> Run:
    """Sums the counts, and keeps the smallest witness of each finding. Paths gain their folder."""
    runs = _without_copies(given)
    targets = sorted({run.subject for run in runs.values()})
    if len(targets) > 1:
        raise OpwitnessError(f"cannot merge runs on different targets: {', '.join(targets)}")
    tallies: dict[str, Tally] = {}
    entries: dict[str, Entry] = {}
    for folder, run in runs.items():
        for op, tally in run.ops.items():
            tallies.setdefault(op, Tally()).add(tally)
        for entry in run.findings:
            if entry.id not in entries or _preference(entry) < _preference(entries[entry.id]):
                entries[entry.id] = _moved(entry, folder)
    for run in runs.values():
        for entry in run.findings:
            _take_cells(entries[entry.id], entry)
            # What is news to one shard may be old to another.
            if entry.history == "known":
                entries[entry.id].history = "known"
    kept = _without_special_cases(entries.values()) if len(runs) > 1 else entries.values()
    regroup(kept := list(kept))
    fixed = {each.id: each for run in runs.values() for each in run.fixed if each.id not in entries}
    allowed = {e.id: e for run in runs.values() for e in run.allowed if e.id not in entries}
    settled = entries.keys() | fixed.keys() | allowed.keys()
    still_open = {e.id: e for run in runs.values() for e in run.still_open if e.id not in settled}
    declined = {op for run in runs.values() for op in run.declined}
    return replace(
        next(iter(runs.values())),
        seconds=round(sum(run.seconds for run in runs.values()), 2),
        complete=all(run.complete for run in runs.values()),
        unexamined=sum(run.unexamined for run in runs.values()),
        ops=tallies,
        contracts={op: each for run in runs.values() for op, each in run.contracts.items()},
        lines=merge_coverage(*(run.lines for run in runs.values())),
        findings=sorted(kept, key=lambda entry: entry.rank),
        fixed=list(fixed.values()),
        allowed=list(allowed.values()),
        still_open=list(still_open.values()),
        declined=sorted(op for op in declined if not tallies[op].compared),
        shard=(1, 1),
        missing_shards=_missing_shards(runs.values()),
    )


def _without_copies(runs: Mapping[Path, Run]) -> dict[Path, Run]:
    """Where several folders are copies of one run, keep only the one that got furthest."""
    furthest: dict[object, Path] = {}
    for folder, run in runs.items():
        key = (run.token, run.target, run.seed, run.shard, run.started)
        if run.seconds > runs[furthest.setdefault(key, folder)].seconds:
            furthest[key] = folder
    return {folder: runs[folder] for folder in furthest.values()}


def _missing_shards(runs: Iterable[Run]) -> list[tuple[int, int]]:
    present = {run.shard for run in runs}
    wanted = {(number, count) for _, count in present for number in range(1, count + 1)}
    return sorted(wanted - present, key=lambda shard: shard[::-1])


def _preference(entry: Entry) -> tuple[bool, int, int]:
    return not entry.blocking, LEVELS.index(entry.priority), entry.elements


def _take_cells(kept: Entry, dropped: Entry) -> None:
    """The support matrix must still mark the cells of a witness that a merge drops."""
    kept.other_cells += tuple(sorted(dropped.cells - kept.cells))


def _moved(entry: Entry, folder: Path) -> Entry:
    names = ("case", "repro", "repro_c", "test", "issue", "evidence")
    if (worst := entry.worst) and worst.case:
        entry = replace(entry, worst=replace(worst, case=str(folder / worst.case)))
    return replace(entry, **{k: str(folder / file) for k in names if (file := getattr(entry, k))})


class Index:
    """Finds the entries that may absorb another, without a look at all of its op's."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._buckets: dict[object, list[Entry]] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        """File an entry under its site, or else under the rarest condition of each route."""
        signature, key = entry.signature, entry.signature.symptom.key
        self._buckets.setdefault(entry.id, []).append(entry)
        if signature.has_one_cause:
            self._buckets.setdefault((key, entry.site), []).append(entry)
        for route in () if signature.has_one_cause else signature.needed_routes:
            conditions = [
                [(key, unplaced(name), value) for value in values]
                for name, values in route.items()
                if not name.endswith(".large")  # An infinity meets that too.
            ]
            for bucket in min(conditions, key=self._size, default=[key]):
                self._buckets.setdefault(bucket, []).append(entry)

    def _size(self, buckets: Iterable[object]) -> int:
        return sum(len(self._buckets.get(each, ())) for each in buckets)

    def absorbing(self, entry: Entry) -> Iterable[Entry]:
        key = entry.signature.symptom.key
        met = ((key, unplaced(name), value) for name, value in entry.features.items())
        for bucket in (entry.id, key, (key, entry.site), *met):
            yield from (each for each in self._buckets.get(bucket, ()) if each.absorbs(entry))


def _without_special_cases(entries: Iterable[Entry]) -> list[Entry]:
    """Drop each finding that a more general one absorbs, as a single run would have."""
    index, kept = Index(), []
    for entry in sorted(entries, key=lambda each: (len(each.routes[0]), each.elements, each.id)):
        alike = (each for each in index.absorbing(entry) if each.status == entry.status)
        if general := next((e for e in alike if is_at_least(e.priority, entry.priority)), None):
            _take_cells(general, entry)
        else:
            index.add(entry)
            kept.append(entry)
    return kept
