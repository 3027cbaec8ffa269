"""How often a minute on ExecuTorch's quantized embeddings finds `embedding_byte`'s over-read.

It reads half scales as float32 if its output is planned as float32. It needs the executorch extra.
"""

import json
import tempfile
from pathlib import Path

from benchmarks.speed.release import REPOSITORY, Reported, fuzzing
from benchmarks.speed.session import Session
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.model.dtypes import HALVES

_SEEDS = range(1, 11)


def _is_the_over_read(finding: Reported, out: Path) -> bool:
    if finding.kind != "memory" or "embedding_byte" not in finding.op:
        return False
    stored = json.loads((out / "findings" / finding.id / "case.json").read_text())
    is_planned_wider = stored.get("plan", {}).get("dtypes") == ["float32"]
    return is_planned_wider and stored["args"]["weight_scales"]["dtype"] in HALVES


def _seconds(context: WorkerContext, seed: int) -> float | None:
    flags = ["quantized_decomposed.embedding_*", "--target=executorch", f"--seed={seed}"]
    with (
        tempfile.TemporaryDirectory() as folder,
        fuzzing(REPOSITORY, out := Path(folder, "run"), flags) as findings,
    ):
        return next((each.searched for each in findings if _is_the_over_read(each, out)), None)


def report(session: Session) -> None:
    runs = {str(seed): (seed,) for seed in _SEEDS}
    seconds = session.measure(_seconds, runs, uses_every_core=True).values()
    found = sorted(each for each in seconds if each is not None)
    print(f"Found on {len(found)} of {len(seconds)} seeds, after {found} s.")
