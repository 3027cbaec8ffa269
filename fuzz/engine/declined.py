"""Finds the ops that a user's target names, and of which it runs no call."""

import random
from collections.abc import Mapping

from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_legal_call
from opwitness.fuzz.generation.op import Op
from opwitness.model.origin import COrigin, ExtensionOrigin, PythonOrigin
from opwitness.model.paths import KERNEL
from opwitness.model.tally import Tally
from opwitness.oracles.runner import Runner

_CALLS_TO_TRY = 500


def declined_ops(context: WorkerContext, tallies: Mapping[str, Tally]) -> list[str]:
    """The ops that a user has listed a kernel for, and whose kernel declines every call."""
    executor = context.runner.target.executor
    if not (executor and isinstance(executor.origin, COrigin | ExtensionOrigin | PythonOrigin)):
        return []
    own = (op for op in context.ops.values() if executor.implements(op.schema))
    idle = [op for op in own if _was_only_declined(tallies[op.name])]
    with context.runner as runner:
        return [op.name for op in idle if _declines_everything(runner, op)]


def _was_only_declined(tally: Tally) -> bool:
    return bool(tally.unsupported) and not tally.compared


def _declines_everything(runner: Runner, op: Op) -> bool:
    """Try more calls, since a short run may only have missed what the kernel supports."""
    source, space = random.Random(0), runner.target.space
    for _ in range(_CALLS_TO_TRY):
        if case := draw_legal_call(RandomDraw(source, 1), op, space, runner.results_of):
            (verdict,) = runner.run(op.spec, [case], only=KERNEL.name)
            if verdict.compared or verdict.has_kernel_problem:
                return False
    return True
