"""Structures per CPU second, beside the plain harness and beside the bare calls.

CPU time is the user and system time of a job and all its descendants. For opwitness that is the
default search, with its illegal calls, its large cases and eager's crashes, and without shrinking.
Only distinct structures count for opwitness, and every judged case counts for the plain harness.
"""

import random
import statistics
import time

import torch

from benchmarks.cpu_time import cpu_seconds
from benchmarks.speed.samples import samples_of
from benchmarks.speed.session import FIVE_OPS, Session, print_table
from opwitness.fuzz.engine.first_failure import first_failure
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_batch
from opwitness.model.case import map_tensors
from opwitness.oracles.executor import Request
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.real_calls import Arguments, invoke, torch_arguments
from opwitness.oracles.pytorch.tensors import HOST, allocate

_SECONDS = 8
_FLOOR_CASES = 200
_SIDES = ("plain", "ours", "floor")


def _rate(context: WorkerContext, name: str, side: str, seed: int) -> float:
    if side == "floor":
        return _floor(context, name, seed)
    context.runner.close()
    before = cpu_seconds()
    if side == "plain":
        judged = len(samples_of(context, "plain harness", "", [name], _SECONDS, seed))
    else:
        (share,) = first_failure(context.runner, {name: context.ops[name]}, seed, _SECONDS).shares
        judged = share.tally.structures
    context.runner.close()
    return judged / (cpu_seconds() - before)


def _floor(context: WorkerContext, name: str, seed: int) -> float:
    """Eager, fake and C on prebuilt inputs. Only C is in another process, for ASan's sake."""
    op, runner, source = context.ops[name], context.runner, random.Random(seed)
    function, eager, fake, requests = internals.find_op(name), [], [], []
    while len(requests) < _FLOOR_CASES:
        case = draw_batch(RandomDraw(source, 1), op, runner.target.space)[0]
        (verdict,) = runner.run(op.spec, [case])
        if verdict.compared and not (case.is_dynamic or verdict.problems):
            args = case.first_call
            eager.append(Arguments(op.schema, args, HOST))
            fakes = map_tensors(args, lambda _, t: internals.as_fake(allocate(t.spec, "meta")))
            fake.append(torch_arguments(op.schema, fakes))
            requests.append(Request([case], verdict.answer.specs[: op.schema.returns], 10))
    torch.set_num_threads(1)
    started = time.perf_counter()
    for each in eager:
        function(*each.positional, **each.keywords)
    with internals.fake_mode():
        for each in fake:
            invoke(function, op.schema, each)
    runner.target.executor.run(op.spec, requests)
    return _FLOOR_CASES / (time.perf_counter() - started)


def measure(session: Session) -> dict[str, dict[str, float]]:
    sides, seeds = _SIDES, session.seeds
    runs = [(op, side, seed) for seed in seeds for op in FIVE_OPS for side in sides]
    rates = session.measure(_rate, {repr(run): run for run in runs})
    return {
        op: {side: statistics.median(rates[repr((op, side, s))] for s in seeds) for side in sides}
        for op in FIVE_OPS
    }


def report(session: Session) -> None:
    rates = measure(session)
    rates["geometric mean"] = {
        side: statistics.geometric_mean(each[side] for each in rates.values()) for side in _SIDES
    }
    print_table(
        ("Per CPU second", "plain", "opwitness", "to plain", "bare calls", "of those"),
        (
            (
                op.removeprefix("aten.").removesuffix(".default"),
                f"{r['plain']:,.0f}",
                f"{r['ours']:,.0f}",
                f"{r['ours'] / r['plain']:.1f}",
                f"{r['floor']:,.0f}",
                f"{r['ours'] / r['floor']:.0%}",
            )
            for op, r in rates.items()
        ),
    )
