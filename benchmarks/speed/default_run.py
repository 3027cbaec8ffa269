"""What `opwitness fuzz` tries with default flags, beside the release."""

import json
import shutil
import statistics
from pathlib import Path

from benchmarks.speed.release import OURS, RELEASE, fuzzing, tree_of
from benchmarks.speed.session import Session, print_table
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.model.run import read_run
from opwitness.reports.words import missed_lines, reach


def _counts(context: WorkerContext, tree: Path, out: Path) -> list[int]:
    shutil.rmtree(out, ignore_errors=True)
    with fuzzing(tree, out, []) as findings:
        assert not list(findings)
    ops = json.loads((out / "run.json").read_text())["ops"]
    totals = [sum(op[key] for op in ops.values()) for key in ("cases", "structures")]
    return [*totals, ops["aten.convolution.default"]["structures"]]


def report(session: Session) -> None:
    trees = {tool: tree_of(tool, session.folder) for tool in (OURS, RELEASE)}
    runs = {
        f"{tool} {seed}": (tree, session.folder / f"default run of {tool} {seed}")
        for seed in session.seeds
        for tool, tree in trees.items()
    }
    counts = session.measure(_counts, runs, uses_every_core=True)
    rows = {
        tool: zip(*(counts[f"{tool} {n}"] for n in session.seeds), strict=True) for tool in trees
    }
    print_table(
        ("A default run", "cases", "structures", "of convolutions"),
        ((tool, *(f"{statistics.mean(each):,.0f}" for each in row)) for tool, row in rows.items()),
    )
    run = read_run(runs[f"{OURS} {session.seeds[0]}"][1])
    print("\n- ".join([reach(run), *missed_lines(run)]))
