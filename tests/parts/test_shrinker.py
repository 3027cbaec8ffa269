"""The shrinker, with plain predicates."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.illegal import RepairableRule
from opwitness.fuzz.shrink.budget import ShrinkBudget
from opwitness.fuzz.shrink.shrinker import Shrinker
from opwitness.model.effort import Effort
from opwitness.oracles.planning.nearby_calls import nearby_legal_call
from toys import OP, SCALE, case, tensor


def shrunk(start, fails, budget=None):
    """The shrinker once it is done, and every case that it tried."""
    budget, tried = budget or ShrinkBudget(), []

    def predicate(cases):
        tried.extend(cases)
        budget.charge(cases[0], 0.0)
        return next(((each, each.elements) for each in cases if fails(each)), None)

    assert fails(start)
    shrinker = Shrinker(OP, start, start.elements, predicate, budget)
    shrinker.shrink_case()
    return shrinker, tried


def untidy(seed):
    source = random.Random(seed)
    shape = [source.randint(3, 6) for _ in range(source.randint(1, 3))]
    values = np.random.default_rng(seed).uniform(-50, 50, shape)
    values.flat[source.randrange(values.size)] = 999
    given = tensor(values, source.choice(["float16", "float64"])).sliced()
    return case(given, factor=source.randint(3, 99))


def given(each):
    return each.first_call["self"]


@pytest.mark.parametrize("seed", range(8))
def test_it_keeps_only_what_the_predicate_needs(seed):
    shrinker, tried = shrunk(untidy(seed), lambda each: (given(each).values > 100).any())
    (value,) = given(shrinker.case).flat
    assert shrinker.is_minimal and shrinker.result == 1 and value in (128, 256, 512)
    assert shrinker.case == case(tensor([value]))
    assert all(each.first_call["factor"] > 0 for each in tried)


@pytest.mark.parametrize("seed", range(4))
def test_it_keeps_a_layout_and_a_size_that_are_needed(seed):
    def fails(each):
        return given(each).numel >= 3 and not given(each).spec.is_dense

    witness = shrunk(untidy(seed), fails)[0].case
    assert fails(witness) and witness.elements <= 4 and given(witness).dtype == "float32"


def test_it_drops_the_calls_of_a_sequence_that_are_not_needed():
    def grows(each):
        sizes = [args["self"].numel for args in each.calls]
        return any(later > earlier for earlier, later in itertools.pairwise(sizes))

    start = case(*(tensor(np.arange(size)) for size in (9, 4, 7, 3)))
    assert [args["self"].numel for args in shrunk(start, grows)[0].case.calls] == [1, 2]


def test_it_stops_at_the_deadline_and_says_so():
    shrinker, tried = shrunk(untidy(0), lambda each: True, ShrinkBudget(deadline=1.0))
    assert not tried and not shrinker.is_minimal and shrinker.case == untidy(0)


def test_it_compiles_no_more_programs_than_its_budget_allows():
    def program_of(each):
        return repr((given(each).spec, each.first_call["factor"]))

    def fails(each):
        return given(each).numel > 2

    unlimited = shrunk(untidy(1), fails)[1]
    limited = shrunk(untidy(1), fails, ShrinkBudget(None, Effort(programs=3), program_of))[1]
    assert len(set(map(program_of, limited))) == 3 < len(set(map(program_of, unlimited)))


def test_an_argument_that_follows_another_is_repaired_with_it():
    def squared(args):
        return {"factor": args["self"].numel ** 2 + 1}

    rule = RepairableRule("follows", lambda a: a["factor"] == squared(a)["factor"], repairs=squared)
    op, start = Op(replace(SCALE, rules=[rule]), OP.draw), case(tensor(np.ones(9)), factor=82)
    shrinker = Shrinker(op, start, None, lambda cases: (cases[0], None), ShrinkBudget())
    shrinker.shrink_case()
    assert shrinker.case == case(tensor([0]), factor=2)
    assert nearby_legal_call(op.spec, start.first_call | {"factor": 3}) == start.first_call
