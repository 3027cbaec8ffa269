"""Checks on every op record that take too long for `make test`."""

import random
import runpy
from pathlib import Path

import pytest

from opwitness.fuzz.corpus.files import read_corpus
from opwitness.fuzz.engine.chunk import Chunk
from opwitness.fuzz.engine.search import search
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_batch
from opwitness.fuzz.ops.registry import all_ops, select_ops
from opwitness.model.names import overload_name
from opwitness.model.search_space import SearchSpace
from opwitness.oracles.startup import open_runner
from support import CORPUS

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def recorded():
    cases = read_corpus(CORPUS).cases.values()
    return {(each.case.op, e.kind) for each in cases for e in each.expect if e.path == "eager"}


@pytest.mark.parametrize("op", all_ops().values(), ids=lambda op: op.name)
def test_eager_accepts_the_calls_that_are_drawn_as_legal(pytorch, recorded, op):
    source = random.Random(0)
    count = 60 if op.spec.variant else 200
    drawn = [
        draw_batch(RandomDraw(source, 1), op, SearchSpace(), pytorch.results_of)
        for _ in range(count)
    ]
    verdicts = [each for (each,) in pytorch.run_all(op.spec, drawn, only="eager")]
    # Eager dies on some legal calls and refuses others, which the corpus has witnesses of.
    legal = [
        each
        for each in verdicts
        if not (each.rule or each.unsupported)
        and (each.compared or recorded.isdisjoint((op.name, p.symptom.kind) for p in each.problems))
    ]
    assert sum(each.compared for each in legal) >= 0.95 * len(legal) > 0


def test_kernels_that_are_different_but_correct_give_no_finding():
    target = f"python:{Path(__file__).parents[1] / 'targets' / 'different_but_correct.py'}"
    with open_runner(target, (), None) as runner:
        ops = select_ops((), runner.target)
        results = [search(runner, op, Chunk(op.name, 0, 0, cases=250)) for op in ops]
    assert len(ops) >= 30
    assert all(result.tally.compared > 125 for result in results)
    problems = [candidate.problem for result in results for candidate in result.candidates]
    assert [p for p in problems if p.symptom.path == "kernel"] == []


@pytest.fixture(scope="module")
def garbage():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "garbage.py"))


def test_garbage_is_caught_or_counted_as_unjudged(garbage):
    """The ops whose rules excuse the most, and a sample of the rest."""
    hardest = "prod var.dim native_layer_norm_backward native_batch_norm convolution div.Scalar"
    ops = [all_ops()[overload_name(f"aten.{name}")] for name in hardest.split()]
    ops += random.Random(0).sample(sorted(all_ops().values(), key=lambda op: op.name), 12)
    with garbage["open_runner"]() as runner:
        scores = [garbage["measure"](runner, op, 80, seed=0) for op in ops]
    assert [case for score in scores for case in score.missed] == []
    specified = [score for score in scores if score.is_specified]
    assert all(score.caught >= 0.8 * score.with_elements for score in specified)
    total = sum(specified[1:], specified[0])
    assert total.caught >= 0.95 * total.with_elements
