"""How often a kernel is caught when its first output is replaced by garbage.

Usage: python benchmarks/garbage.py [--cases N] [--seed S] [OP ...]

Each op's cases are drawn as the search draws them. Every payload is then judged by itself, since
the search stops at a structure's first wrong one. It exits 1 if a case passes that is not counted
as unjudged.
"""

import argparse
import dataclasses
import os
import random
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from opwitness.system.environment import ONE_THREAD

os.environ.update(ONE_THREAD)

import numpy as np
from msgspec.structs import replace

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import PAYLOADS, draw_batch
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.registry import all_ops, is_named_by
from opwitness.model.case import Args, Case
from opwitness.model.dtypes import Array, cast, float_limits, is_float
from opwitness.model.outcome import Outcome
from opwitness.model.paths import EAGER
from opwitness.model.search_space import SearchSpace
from opwitness.model.tensor import Tensor
from opwitness.oracles import startup
from opwitness.oracles.checks import unjudged
from opwitness.oracles.executor import Executor, Request, Results
from opwitness.oracles.observation import Call
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.pytorch import PyTorchExecutor
from opwitness.oracles.targets.target import Target

Garbage = Callable[[Array, np.random.Generator], Array]

KINDS: dict[str, Garbage] = {
    "constant": lambda right, rng: np.full(right.size, 42.0),
    "noise": lambda right, rng: rng.choice((-1, 1), right.size) * rng.uniform(11, 120, right.size),
    "reflected": lambda right, rng: -3 * right - np.where(right < 0, -17, 17),
}
# The share of a structure's payloads that is taken, so that a sample has many structures.
_PAYLOAD_SHARE = 1 / 16
_STRUCTURES_AT_ONCE = 40


def _spoiled(tensor: Tensor, garbage: Garbage, rng: np.random.Generator) -> Tensor:
    """An element that the garbage gets nearly right by luck takes another value."""
    parts = tensor.parts
    right = parts.numbers().astype(float)
    if parts.dtype == "bool":
        return tensor.with_parts(right == 0)
    # Where eager wrongly gives NaN, zero may be the right answer.
    values = cast(cast(np.nan_to_num(garbage(right, rng), nan=42), parts.dtype), "float64")
    is_lucky = ~(np.abs(values - right) > np.abs(right) * 0.6 + 1) & np.isfinite(right)
    other = np.where(right > 30, 11, 100)
    if is_float(parts.dtype):
        is_lucky |= ~(np.abs(values) < float_limits(parts.dtype).largest)
        other = np.where(right < 0, 100, -100)
    return tensor.with_parts(np.where(is_lucky, other, values))


class GarbageExecutor(Executor):
    """Eager, or an op's reference, with garbage in the output that decides."""

    def __init__(self) -> None:
        self.ops = frozenset(all_ops())
        self.garbage = KINDS["constant"]
        self._eager = PyTorchExecutor(EAGER, Target("torch"))
        self.sandboxes = self._eager.sandboxes
        self._rng = np.random.default_rng(0)

    def run(self, op: OpSpec, requests: Sequence[Request]) -> Results:
        results = self._eager.run(op, requests)
        return [
            [
                tuple(map(partial(self._spoil, op), case.calls, outcomes))
                for case, outcomes in zip(request.cases, answers, strict=True)
            ]
            for request, answers in zip(requests, results, strict=True)
        ]

    def _spoil(self, op: OpSpec, args: Args, outcome: Outcome) -> Outcome:
        call = Call(op, 0, args, None, lambda *_: outcome)
        call.eager = outcome
        outputs, first = list(outcome.outputs), unjudged.deciding_output(call)
        if outputs and outputs[first].data:
            outputs[first] = _spoiled(outputs[first], self.garbage, self._rng)
        return replace(outcome, outputs=tuple(outputs))


@dataclasses.dataclass
class Score:
    compared: int = 0
    caught: int = 0
    unjudged: Counter[str] = dataclasses.field(default_factory=Counter)
    missed: list[Case] = dataclasses.field(default_factory=list)  # Passed, and not as unjudged.

    @property
    def with_elements(self) -> int:
        return self.compared - self.unjudged[unjudged.EMPTY]

    @property
    def is_specified(self) -> bool:
        return not self.unjudged[unjudged.UNSPECIFIED]

    def __add__(self, other: "Score") -> "Score":
        return Score(
            self.compared + other.compared,
            self.caught + other.caught,
            self.unjudged + other.unjudged,
            self.missed + other.missed,
        )

    def __str__(self) -> str:
        of_all, of_rest = (self.caught / max(n, 1) for n in (self.compared, self.with_elements))
        shares = f"{of_all:.1%} of {self.compared}; {of_rest:.1%} without empty results"
        return f"{shares}; {len(self.missed)} missed"


def open_runner() -> Runner:
    startup.prepare()
    return Runner(Target("garbage", GarbageExecutor()))


def _sample(runner: Runner, op: Op, source: random.Random) -> list[list[Case]]:
    drawn = (
        draw_batch(RandomDraw(source, PAYLOADS), op, SearchSpace(), runner.results_of)
        for _ in range(_STRUCTURES_AT_ONCE)
    )
    cases = [case for batch in drawn for case in batch if source.random() < _PAYLOAD_SHARE]
    return [[case] for case in cases if not op.spec.all_broken(case)]


def measure(runner: Runner, op: Op, cases: int, seed: int) -> Score:
    """Judge about so many compared cases, with each kind of garbage in turn."""
    source, score, kernels = random.Random(f"{seed} {op.name}"), Score(), runner.target.executor
    assert isinstance(kernels, GarbageExecutor)
    for _ in range(cases):
        if score.compared >= cases:
            break
        sample = _sample(runner, op, source)
        for turn, kernels.garbage in enumerate(KINDS.values()):
            part = sample[turn :: len(KINDS)]
            verdicts = runner.run_all(op.spec, part, only="kernel")
            for (case,), (verdict,) in zip(part, verdicts, strict=True):
                if not verdict.compared:
                    continue
                score.compared += 1
                if any(problem.symptom.path == "kernel" for problem in verdict.problems):
                    score.caught += 1
                elif verdict.unjudged:
                    score.unjudged[verdict.unjudged] += 1
                else:
                    score.missed.append(case)
    return score


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*", help="by default, every recorded op")
    parser.add_argument("--cases", type=int, default=100, help="compared cases for each op")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    ops = [
        op
        for name, op in sorted(all_ops().items())
        if not options.ops or any(is_named_by(each, name) for each in options.ops)
    ]
    total = specified = Score()
    with open_runner() as runner:
        for op in ops:
            score = measure(runner, op, options.cases, options.seed)
            print(f"{op.name}: {score} {dict(score.unjudged)}", flush=True)
            total += score
            if score.is_specified:
                specified += score
    print(f"Caught over {len(ops)} ops: {total} {dict(total.unjudged)}")
    print(f"Over those whose values are specified: {specified}")
    return int(bool(total.missed))


if __name__ == "__main__":
    sys.exit(main())
