"""When each slip of `one_line_defects.py` is printed as a shrunk finding, beside the release."""

import tempfile
from pathlib import Path

from benchmarks.one_line_defects import KERNELS
from benchmarks.speed.race import print_race, times_of
from benchmarks.speed.release import OURS, RELEASE, REPOSITORY, fuzzing, tree_of
from benchmarks.speed.session import Session
from opwitness.fuzz.engine.jobs import WorkerContext

_SECONDS = 120
_MOMENTS = (15, 30, 60, 140)


def _first_findings(context: WorkerContext, tree: Path, seed: int) -> list[float | None]:
    target = f"--target=python:{REPOSITORY / 'benchmarks' / 'one_line_defects.py'}"
    flags = [target, "--jobs=1", f"--time={_SECONDS}", f"--seed={seed}"]
    first: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder, fuzzing(tree, Path(folder, "run"), flags) as seen:
        for finding in seen:
            first.setdefault(finding.op, finding.seconds)
            if len(first) == len(KERNELS):
                break
    return [first.get(op) for op in KERNELS]


def report(session: Session) -> None:
    trees, seeds = {tool: tree_of(tool, session.folder) for tool in (OURS, RELEASE)}, session.seeds
    runs = {f"{tool} {seed}": (tree, seed) for seed in seeds for tool, tree in trees.items()}
    seconds = session.measure(_first_findings, runs)
    race = {tool: [times_of(seconds[f"{tool} {seed}"]) for seed in seeds] for tool in trees}
    print_race("Found, with start-up", race, _MOMENTS)
