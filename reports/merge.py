"""Several runs as one, and one against another."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.model.run import Comparison, Entry, Fixed, Run
from opwitness.model.tally import Tally
from opwitness.model.trace import merge_coverage


def merge_runs(runs: Mapping[Path, Run]) -> Run:
    """Sums the counts, and keeps the smallest witness of each finding. Paths gain their folder."""
    targets = sorted({run.target for run in runs.values()})
    if len(targets) > 1:
        raise OpwitnessError(f"cannot merge runs on different targets: {', '.join(targets)}")
    tallies: dict[str, Tally] = {}
    entries: dict[str, Entry] = {}
    for folder, run in runs.items():
        for op, tally in run.ops.items():
            tallies.setdefault(op, Tally()).add(tally)
        for entry in run.findings:
            if entry.id not in entries or entry.elements < entries[entry.id].elements:
                files = {
                    name: getattr(entry, name)
                    for name in ("case", "repro", "repro_c", "test", "evidence")
                }
                moved = {name: str(folder / file) for name, file in files.items() if file}
                entries[entry.id] = replace(entry, **moved)
    for run in runs.values():  # What is news to one shard may be old to another.
        for entry in run.findings:
            if entry.history == "known":
                entries[entry.id].history = "known"
    kept = _without_special_cases(entries.values())
    fixed = {each.id: each for run in runs.values() for each in run.fixed if each.id not in entries}
    return replace(
        next(iter(runs.values())),
        seconds=round(sum(run.seconds for run in runs.values()), 2),
        complete=all(run.complete for run in runs.values()),
        unexamined=sum(run.unexamined for run in runs.values()),
        ops=tallies,
        lines=merge_coverage(*(run.lines for run in runs.values())),
        findings=sorted(kept, key=lambda entry: entry.rank),
        fixed=list(fixed.values()),
        shard=(1, 1),
    )


def _by_op(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    found: dict[str, list[Entry]] = {}
    for entry in entries:
        found.setdefault(entry.op, []).append(entry)
    return found


def _without_special_cases(entries: Iterable[Entry]) -> list[Entry]:
    """One run would have replaced each of those by the more general finding."""
    every = []
    for alike in _by_op(entries).values():
        kept: list[Entry] = []
        for entry in sorted(alike, key=lambda each: (len(each.routes[0]), each.elements, each.id)):
            kept += [entry] * (not any(each.absorbs(entry) for each in kept))
        every += kept
    return every


def compare_runs(baseline: Run, run: Run) -> Run:
    """`run`, with each finding marked as new or seen before, and those that it lacks as fixed."""
    before, after = _by_op(baseline.findings), _by_op(run.findings)

    def is_in(entry: Entry, others: Mapping[str, list[Entry]]) -> bool:
        # Lines move between versions, and a line is part of a finding's id.
        return any(
            each.absorbs(entry)
            or entry.absorbs(each)
            or _apart_from_its_line(each) == _apart_from_its_line(entry)
            for each in others.get(entry.op, ())
        )

    marked = [
        replace(each, history="known" if is_in(each, before) else "new") for each in run.findings
    ]
    fuzzed = {op for op, tally in run.ops.items() if tally.compared}
    gone = [each for each in baseline.findings if each.op in fuzzed and not is_in(each, after)]
    versions = ", ".join(f"{name} {version}" for name, version in baseline.versions.items())
    ids = ([each.id for each in marked if each.history == state] for state in ("new", "known"))
    return replace(
        run,
        findings=sorted(marked, key=lambda entry: entry.rank),
        fixed=[Fixed(each.id, each.op, each.path, each.kind, each.trigger) for each in gone],
        comparison=Comparison(f"{baseline.target} ({versions})", [each.id for each in gone], *ids),
    )


def _apart_from_its_line(entry: Entry) -> object:
    return (
        entry.path,
        entry.kind,
        entry.output,
        entry.rule,
        entry.trigger,
        re.sub(r":\d+$", "", entry.site or ""),
    )
