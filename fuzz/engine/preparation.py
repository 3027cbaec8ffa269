"""Starts processes that take seconds before a search's clock does, so that no op seems slow."""

import contextlib
import random
from concurrent.futures import BrokenExecutor

from opwitness.fuzz.engine.jobs import Jobs, WorkerContext
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_legal_call
from opwitness.fuzz.generation.op import Op
from opwitness.oracles.runner import Runner


def prepare_each(jobs: Jobs) -> None:
    """Have every job start its processes. One that is killed starts them on demand."""
    for future in [jobs.submit(_prepare, None) for _ in range(jobs.count)]:
        with contextlib.suppress(BrokenExecutor):
            future.result()


def _prepare(context: WorkerContext, deadline: None) -> None:
    context.refresh(now=True)
    if executor := context.runner.target.executor:
        executor.prepare()
    prepare_reference(context.runner, next(iter(context.ops.values())))


def prepare_reference(runner: Runner, op: Op) -> None:
    """If the op's reference needs a new interpreter, make one call to it."""
    if runner.target.user_code.spawns:
        draw = RandomDraw(random.Random(0), 1)
        if case := draw_legal_call(draw, op, runner.target.space, runner.results_of):
            runner.answer(op.spec, case.first_call)
