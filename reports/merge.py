"""Several runs as one."""

from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.model.run import Entry, Run
from opwitness.model.tally import Tally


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
                    name: getattr(entry, name) for name in ("case", "repro", "repro_c", "test")
                }
                moved = {name: str(folder / file) for name, file in files.items() if file}
                entries[entry.id] = replace(entry, **moved)
    return replace(
        next(iter(runs.values())),
        seconds=round(sum(run.seconds for run in runs.values()), 2),
        complete=all(run.complete for run in runs.values()),
        unexamined=sum(run.unexamined for run in runs.values()),
        ops=tallies,
        findings=sorted(entries.values(), key=lambda entry: entry.rank),
    )
