"""Relations between operands, patterns of values, and the variety of illegal calls."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest

from opwitness.api.declaring import Drawer
from opwitness.fuzz.feedback.mutator import Mutator
from opwitness.fuzz.feedback.pairings import CoveringDraw, Pairings
from opwitness.fuzz.feedback.state import FeedbackState
from opwitness.fuzz.generation import factors
from opwitness.fuzz.generation.choices import Choices, ReplayDraw
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_batch
from opwitness.fuzz.generation.strategies import patterns
from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.case import structure_of
from opwitness.model.problem import Assertion, Problem, Symptom, Verdict
from opwitness.model.search_space import SearchSpace
from support import BAG, batches

ADD = all_ops()["aten.add.Tensor"]
FOUR = (factors.LAYOUT, factors.LAYOUT, factors.BROADCAST, factors.RANK)


def pairs_after(draws, new_draw):
    """The pairs of levels as `Pairings` counts them, and as a plain set does."""
    source, pairings, seen = random.Random(0), Pairings(), set()
    for _ in range(draws):
        draw = new_draw(source, pairings)
        seen.update(itertools.combinations(enumerate(map(draw.level, FOUR)), 2))
        pairings.count(draw.levels, was_compared=True, is_covering=False)
    return pairings.totals(), len(seen)


def test_covering_draws_try_nearly_every_pair_where_chance_tries_half():
    every = sum(len(a.levels) * len(b.levels) for a, b in itertools.combinations(FOUR, 2))
    covering = pairs_after(400, lambda source, p: CoveringDraw(source, 1, p.in_this_lap))
    by_chance = pairs_after(400, lambda source, _: RandomDraw(source, 1))
    assert covering[0] == (covering[1], every) and by_chance[0] == (by_chance[1], every)
    assert covering[1] > 0.9 * every and by_chance[1] < 0.6 * every


def test_a_pair_counts_as_tried_only_in_a_case_that_was_compared():
    draw, pairings = RandomDraw(random.Random(0), 1), Pairings()
    draw.level(factors.RANK), draw.level(factors.DIMENSION)
    pairings.count(draw.levels, was_compared=False, is_covering=False)
    assert pairings.totals() == (0, 12)
    pairings.count(draw.levels, was_compared=True, is_covering=False)
    assert pairings.totals() == (1, 12)


@pytest.mark.parametrize("name", [ADD.name, BAG, "aten.convolution.default"])
def test_a_covering_draw_can_be_replayed_from_its_choices(name):
    source, op = random.Random(1), all_ops()[name]
    for _ in range(40):
        draw = CoveringDraw(source, 1, {})
        draw.turns = itertools.count(source.getrandbits(8))
        first = draw_batch(draw, op, SearchSpace())[0]
        replay = ReplayDraw(source, 1, Choices.of(draw))
        replay.rng = np.random.default_rng(draw.seed)
        again = draw_batch(replay, op, SearchSpace())[0]
        assert structure_of(again.first_call) == structure_of(first.first_call)


def test_either_operand_may_have_more_dimensions_and_either_may_be_broadcast():
    relations = set()
    for first, *_ in batches(ADD, 600, n_payloads=1):
        a, b = (first.first_call[name] for name in ("self", "other"))
        if not ADD.spec.all_broken(first) and hasattr(b, "shape") and a.numel and b.numel:
            relations.add((np.sign(a.ndim - b.ndim), np.sign(a.numel - b.numel)))
    assert relations == set(itertools.product((-1, 0, 1), repeat=2))


def rows_of(pattern, dtype, size=(6, 19)):
    return [pattern(np.random.default_rng(seed), size, dtype) for seed in range(30)]


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_a_run_at_an_extreme_fits_its_dtype_and_its_sum_does_not(dtype):
    limits = np.iinfo(dtype)
    for rows in rows_of(patterns.extreme_run, dtype):
        assert limits.min <= rows.min() <= rows.max() <= limits.max
        assert not limits.min <= sum(map(int, rows[0])) <= limits.max


def test_a_large_mean_dwarfs_a_spread_that_the_dtype_still_shows():
    for rows in rows_of(patterns.large_mean, "float32"):
        assert 0.5 < rows.astype(np.float32).std(dtype=np.float64) < abs(rows.mean()) / 5


def test_a_mask_is_one_run_at_an_end_of_each_row():
    for row in np.concatenate(rows_of(patterns.masked, "float16")):
        is_masked = row < -6e4
        assert (is_masked[0] or is_masked[-1]) and np.count_nonzero(np.diff(is_masked)) <= 1


def test_ties_repeat_the_largest_value():
    rows = np.concatenate(rows_of(patterns.ties, "float32"))
    assert np.mean((rows == rows.max(1, keepdims=True)).sum(1) > 1) > 0.8


def test_an_outlier_is_alone_in_its_row_and_mostly_in_the_tail():
    is_outlier = ~(abs(np.concatenate(rows_of(patterns.lone_outlier, "float32"))) < 100)
    assert (is_outlier.sum(1) == 1).all() and 0.6 < is_outlier[:, -3:].sum() / len(is_outlier) < 1


@pytest.mark.parametrize("name", [BAG, "aten.convolution.default"])
def test_each_rule_gets_a_fair_share_of_varied_illegal_calls(name):
    op, mutator = all_ops()[name], Mutator(FeedbackState(), random.Random(0))
    drawn = (draw_batch(mutator.fresh_draw(), op, SearchSpace())[0] for _ in range(2000))
    illegal = [(rule, each) for each in drawn if (rule := op.spec.broken_rule(each.first_call))]
    counts = Counter(rule.name for rule, _ in illegal)
    fair = len(illegal) / len(op.breakable_rules)
    assert min(counts[rule.name] for rule in op.breakable_rules) >= fair / 4
    with_layouts = [c for _, c in illegal if not all(t.spec.is_plain for t in c.tensors.values())]
    assert len(with_layouts) > len(illegal) / 3


def test_a_rule_that_the_kernel_does_not_check_is_broken_more_often():
    op, mutator = all_ops()[BAG], Mutator(FeedbackState(), random.Random(0))
    lax = Problem(Symptom(BAG, "kernel", "accepts-invalid"), "", Assertion("accepts-invalid"))
    counts = Counter()
    for _ in range(1200):
        draw = mutator.fresh_draw()
        if rule := op.spec.broken_rule(draw_batch(draw, op, SearchSpace())[0].first_call):
            counts[rule.name] += 1
            problems = (lax,) if rule.name == "mode-known" else ()
            mutator.learn(draw, [Verdict(rule.name, problems=problems)])
            mutator.take_stock()
    (first, most), (_, next_most) = counts.most_common(2)
    assert first == "mode-known" and most > 4 * next_most


@pytest.mark.parametrize(
    ("name", "option"), [("slice_copy.Tensor", "step"), ("tril.default", "diagonal")]
)
def test_an_unbounded_option_sometimes_passes_32_bits(name, option):
    values = [first.first_call[option] for first, *_ in batches(all_ops()[f"aten.{name}"], 400)]
    assert 0 < sum(abs(each) >= 2**31 for each in values) < 40


def test_one_size_of_a_declared_call_may_be_long():
    source, longs = random.Random(0), Counter()
    for long in (True, False):
        for _ in range(500):
            drawer = Drawer(RandomDraw(source, 1), [])
            longs[long, sum(drawer.size(long=long) > 130 for _ in range(3))] += 1
    assert set(longs) == {(True, 0), (True, 1), (False, 0)}
