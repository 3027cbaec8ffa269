"""Finds the ops that a user's target names, and of which it runs no call."""

import random
from collections.abc import Mapping

from opwitness.fuzz.draw import RandomDraw
from opwitness.fuzz.generate import draw_legal_call
from opwitness.fuzz.jobs import Bench
from opwitness.fuzz.op import Op
from opwitness.model.origin import COrigin, PythonOrigin
from opwitness.model.tally import Tally
from opwitness.oracles.examiner import Examiner

_CALLS_TO_TRY = 500


def declined_ops(bench: Bench, tallies: Mapping[str, Tally]) -> list[str]:
    """A library or a compiler may lack an op, but a kernel that a user has listed must run some."""
    kernels = bench.examiner.target.kernels
    if not (kernels and isinstance(kernels.origin, COrigin | PythonOrigin)):
        return []
    idle = [op for name, op in bench.ops.items() if _was_only_declined(tallies[name])]
    with bench.examiner as examiner:
        return [op.name for op in idle if _declines_everything(examiner, op)]


def _was_only_declined(tally: Tally) -> bool:
    return bool(tally.unsupported) and not tally.compared


def _declines_everything(examiner: Examiner, op: Op) -> bool:
    """A short run may only have missed what the kernel supports."""
    source, scope = random.Random(0), examiner.target.scope
    for _ in range(_CALLS_TO_TRY):
        if case := draw_legal_call(RandomDraw(source, 1), op, scope, examiner.results_of):
            (verdict,) = examiner.examine(op.semantics, [case], only="kernel")
            if verdict.compared or any(p.symptom.path == "kernel" for p in verdict.problems):
                return False
    return True
