"""The seconds from starting each tool to its first judged call. The kernels are already built."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.speed.release import OURS, RELEASE, environment_for, no_history, tree_of
from benchmarks.speed.samples import PEERS
from benchmarks.speed.session import Session, print_table
from opwitness.fuzz.engine.jobs import WorkerContext

# The least that a peer must do. It is not charged for starting a process under ASan.
_PEERS = {
    "plain harness": "import hypothesis.extra.numpy\n"
    "with torch._subclasses.fake_tensor.FakeTensorMode(): torch.ones(2) + 1",
    "OpInfo": "import torch.testing._internal.common_methods_invocations",
    "FACTO": "import facto.specdb.db, facto.inputgen.argtuple.gen",
}


def _seconds(context: WorkerContext, tool: str, tree: Path | None) -> float:
    if tree is None:
        started = time.monotonic()
        program = f"import os, torch\n{_PEERS[tool]}\nos._exit(0)"
        subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
        return time.monotonic() - started
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--cases=8", "--jobs=1", "--seed=1", "--out=run", *no_history(tree)]
        command = [sys.executable, "-m", "opwitness", "fuzz", "aten.add.Tensor", *flags]
        started, env = time.time(), environment_for(tree)
        subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
        counts = Path(folder, "run", "run.json")
        assert json.loads(counts.read_text())["complete"]
        return counts.stat().st_mtime - started


def measure(session: Session) -> dict[str, float]:
    trees = {tool: tree_of(tool, session.folder) for tool in (OURS, RELEASE)}
    tools, tries = (*trees, *PEERS), range(5)
    runs = {f"{tool} {n}": (tool, trees.get(tool)) for n in tries for tool in tools}
    seconds = session.measure(_seconds, runs)
    return {tool: statistics.median(seconds[f"{tool} {n}"] for n in tries) for tool in tools}


def report(session: Session) -> None:
    print_table(("Start-up", "s"), ((tool, f"{s:.1f}") for tool, s in measure(session).items()))
