"""What a shrink costs, and how a case's cost grows with its size."""

import statistics
import time
import tracemalloc
from functools import partial

import numpy as np

from benchmarks.speed import mutants, peers, throughput
from benchmarks.speed.session import FIVE_OPS, Session, print_table
from opwitness.fuzz.engine.first_failure import first_failure
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.mutation_testing.builder import MutantBuilder
from opwitness.fuzz.mutation_testing.mutants import Mutant
from opwitness.fuzz.triage.reproducer import Reproducer, shrink
from opwitness.fuzz.triage.witness import make_finding
from opwitness.model.case import Case
from opwitness.model.tensor import Tensor

_ROWS = (500, 5000)  # Of 100 elements.


def _shrink(context: WorkerContext, mutant: Mutant, seed: int) -> list[float] | None:
    """Seconds to shrink; seconds to confirm, shrink and describe; and the witness's elements."""
    builder, runner = MutantBuilder(context.runner.target, context.ops), context.runner
    with builder.swapped_in(runner, mutant), np.errstate(all="ignore"):
        ops = {name: context.ops[name] for name in builder.ops_of(mutant)}
        if not (found := first_failure(runner, ops, seed, mutants.SECONDS).candidate):
            return None
        op, started = ops[found.case.op], time.monotonic()
        start = partial(Reproducer, runner, op, found.case, found.problem, admits=lambda *_: True)
        elements = shrink(start, found.recording).case.elements
        shrunk = time.monotonic()
        make_finding(runner, op, found)
        return [shrunk - started, time.monotonic() - shrunk, elements]


def _call(name: str, rows: int) -> dict:
    def tensor(*shape: int) -> Tensor:
        return Tensor.of(np.random.default_rng(0).standard_normal(shape), "float32")

    indices, offsets = (Tensor.of(np.arange(0, rows, step), "int64") for step in (1, 10))
    window = {"stride": (1,), "padding": (0,), "dilation": (1,), "output_padding": (0,)}
    return {
        "weight": tensor(rows, 100)
        if "bag" in name
        else tensor(2, 2, 3)
        if "conv" in name
        else None,
        "input": tensor(rows, 2, 50),
        "self": tensor(rows, 100),
        "other": tensor(100),
        "indices": indices,
        "offsets": offsets,
        "dim": (1,),
        "transposed": False,
        "groups": 1,
        **dict.fromkeys(("bias", "running_mean", "running_var")),
        "training": True,
        "momentum": 0.1,
        "eps": 1e-5,
        **window,
    }


def _cost(context: WorkerContext, name: str, rows: int) -> list[float]:
    """Seconds to judge one case, and the most bytes that the job allocates meanwhile."""
    op, times = context.ops[name], []
    case = Case(name, (op.schema.with_defaults(_call(name, rows)),))
    for _ in range(4):
        started = time.monotonic()
        assert context.runner.run(op.spec, [case])[0].compared
        times.append(time.monotonic() - started)
    tracemalloc.start()
    context.runner.run(op.spec, [case])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return [min(times), peak]


def report(session: Session) -> None:
    race = {each.name: (each, session.seeds[0]) for each in peers.chosen(session)}
    rows = list(filter(None, session.measure(_shrink, race).values()))
    shrinking, whole, elements = map(statistics.median, zip(*rows, strict=True))
    plain = statistics.geometric_mean(r["plain"] for r in throughput.measure(session).values())
    print(
        f"The median of {len(rows)} shrinks takes {shrinking:.2f} s, as long as "
        f"{shrinking * plain:.0f} plain cases, and ends at {elements:.0f} elements. With its "
        f"confirmations and its trigger it takes {whole:.2f} s, or {whole * plain:.0f} cases.\n"
    )
    costs = session.measure(_cost, {f"{op} {n}": (op, n) for op in FIVE_OPS for n in _ROWS})
    pairs = {op: zip(*(costs[f"{op} {n}"] for n in _ROWS), strict=True) for op in FIVE_OPS}
    print_table(
        ("Ten times the elements cost", "time", "memory"),
        ((op, *(f"{large / small:.1f}" for small, large in each)) for op, each in pairs.items()),
    )
