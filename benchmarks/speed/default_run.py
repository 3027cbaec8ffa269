"""What a minute of `opwitness fuzz` with default flags tries, beside the release."""

import json
import shutil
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
    folders = {OURS: session.folder / "minute", RELEASE: session.folder / "minute-of-release"}
    runs = {tool: (tree_of(tool, session.folder), out) for tool, out in folders.items()}
    counts = session.measure(_counts, runs, uses_every_core=True)
    print_table(
        ("In a minute", "cases", "structures", "of convolutions"),
        ((tool, *(f"{n:,}" for n in each)) for tool, each in counts.items()),
    )
    run = read_run(folders[OURS])
    print("\n- ".join([reach(run), *missed_lines(run)]))
