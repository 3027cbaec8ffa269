"""Mistakes that real libraries made, and that only a rare input shows.

Each folder of `benchmarks/corners` has a wrong kernel, its right twin, and a case that tells them
apart, which the search never sees.
"""

import json
import statistics
import tempfile
import tomllib
from pathlib import Path

from benchmarks.speed.release import REPOSITORY, fuzzing
from benchmarks.speed.session import Session, print_table
from opwitness.fuzz.engine.jobs import WorkerContext

_SECONDS = 10
_SEEDS_OF_A_SAMPLE = range(1, 11)


def _first_finding(context: WorkerContext, kernel: Path, seed: int) -> float | None:
    """The seconds of searching and shrinking until a finding in the kernel is printed."""
    op = json.loads(kernel.with_name("failing.json").read_text())["op"]
    flags = [op, f"--target=c:{kernel}", "--jobs=1", f"--time={_SECONDS}", f"--seed={seed}"]
    if (declarations := kernel.with_name("ops.py")).exists():
        flags.append(f"--import={declarations}")
    with (
        tempfile.TemporaryDirectory() as folder,
        fuzzing(REPOSITORY, Path(folder, "run"), flags) as findings,
    ):
        return next((each.searched for each in findings), None)


def report(session: Session) -> None:
    rows = []
    seeds = {}
    for about in sorted((REPOSITORY / "benchmarks" / "corners").glob("*/about.toml")):
        is_sample = tomllib.loads(about.read_text()).get("sample", False)
        seeds[about.parent] = _SEEDS_OF_A_SAMPLE if is_sample else session.seeds
    runs = {f"{each.name} {s}": (each / "wrong.c", s) for each in seeds for s in seeds[each]}
    runs |= {f"{each.name} right": (each / "right.c", 1) for each in seeds}
    seconds = session.measure(_first_finding, runs)
    for corner, own in seeds.items():
        every = [seconds[f"{corner.name} {seed}"] for seed in own]
        found = [each for each in every if each is not None and each <= _SECONDS]
        median = f"{statistics.median(found):.1f}" if found else ""
        twin = "passes" if seconds[f"{corner.name} right"] is None else "fails"
        rows.append((corner.name, f"{len(found)}/{len(every)}", median, twin))
    print_table((f"Found within {_SECONDS} s", "seeds", "median s", "right twin"), rows)
