from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import CONSTANTS_CACHE

from opwitness.fuzz.engine.distinct import DistinctCounter
from opwitness.fuzz.generation import hypothesis_bridge
from opwitness.fuzz.generation.features import features_of
from opwitness.fuzz.generation.generate import PAYLOADS, draw_batch
from opwitness.fuzz.generation.strategies.layouts import layout_of, layouts, restride
from opwitness.fuzz.generation.strategies.tensors import shapes
from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.case import structure_of
from opwitness.model.search_space import SearchSpace
from opwitness.model.tensor import Tensor, positions
from opwitness.oracles.pytorch.tensors import from_torch, to_torch
from support import BAG, RECORDS, batches

SPECS = hypothesis_bridge.as_strategy(
    lambda draw: layouts(draw, "float32", shapes(draw, draw.integer(1, 4), most=100)), n_payloads=1
)


def test_every_core_overload_has_a_record():
    names = {schema.name for schema in torch._C._jit_get_all_schemas()}
    packets = [getattr(torch.ops.aten, name[6:]) for name in names if name.startswith("aten::")]
    overloads = [getattr(packet, name) for packet in packets for name in packet.overloads()]
    core = {str(op) for op in overloads if torch.Tag.core in op.tags and ".sym_" not in str(op)}
    assert len(core) > 180
    assert core == {name for name, op in all_ops().items() if "core" in op.sets}


@pytest.mark.parametrize("op", RECORDS, ids=lambda op: op.name)
def test_each_rule_is_broken_alone_and_payloads_are_alike(op):
    unseen = set(op.breakable_rules)
    for seed in range(160):
        for cases in batches(op, 25, seed, n_payloads=3):
            broken = op.spec.all_broken(cases[0])
            assert sum(rule.enforced for rule in broken) <= 1
            unseen.discard(op.spec.broken_rule(cases[0].calls[0]))
            for other in cases[1:]:
                assert op.spec.all_broken(other) == broken
                assert list(map(structure_of, other.calls)) == list(
                    map(structure_of, cases[0].calls)
                )
        if not unseen:
            break
    assert not unseen


def test_bags_reach_every_corner():
    op = all_ops()[BAG]
    seen = {
        item for (c, *_) in batches(op, 2500, n_payloads=1) for item in features_of(op, c).items()
    }
    names = {name for name, _ in seen}
    assert {trait.feature for trait in op.traits} <= names
    for argument in ("weight", "indices", "offsets", "per_sample_weights"):
        assert {(f"{argument}.layout", "sliced"), (f"{argument}.layout", "expanded")} <= seen
        assert {f"{argument}.offset", f"{argument}.empty", f"{argument}.long"} <= names
    assert {("weight.layout", "transposed"), ("mode", "mean"), ("mode", "max")} <= seen
    assert {("weight.dtype", dtype) for dtype in ("float64", "float16", "bfloat16")} <= seen
    assert {"weight.nan", "weight.inf", "weight.tiny", "call.dynamic"} <= names


def test_at_most_32_payloads_share_a_fake_call():
    assert max(map(len, batches(all_ops()[BAG], 50, n_payloads=PAYLOADS))) == PAYLOADS <= 32


def test_hypothesis_follows_the_seed_even_under_ci(monkeypatch):
    monkeypatch.setenv("CI", "true")
    generate = partial(draw_batch, op=all_ops()[BAG], space=SearchSpace(planned=True))
    search = partial(
        hypothesis_bridge.examples, hypothesis_bridge.as_strategy(generate, n_payloads=1)
    )
    assert search(seed=1, most=8) == search(seed=1, most=8) != search(seed=2, most=8)


def test_a_seed_means_the_same_after_another_hypothesis_test():
    def search():
        strategy = hypothesis_bridge.as_strategy(
            lambda draw: [draw.integer(3, 5000) for _ in range(20)], n_payloads=1
        )
        return hypothesis_bridge.examples(strategy, seed=1, most=20)

    alone = search()
    CONSTANTS_CACHE.cache.clear()
    given(st.lists(st.integers(3, 5000), min_size=20))(lambda _: None)()
    assert search() == alone


def test_recorded_choices_reach_the_hypothesis_shrinker():
    strategy = hypothesis_bridge.as_strategy(
        lambda draw: (draw.integer(0, 10**6), draw.chance(0.5), draw.integer(0, 10**6)),
        n_payloads=1,
        payload_seed=0,
    )
    kept = []

    def is_interesting(value):
        kept.extend([value] * (value[0] == 123_456 and value[2] >= 10))
        return kept[-1:] == [value]

    hypothesis_bridge.shrink(strategy, [123_456, True, 999], is_interesting)
    assert kept[0] == (123_456, True, 999)
    assert min(kept) == (123_456, False, 10)


@given(SPECS)
def test_torch_sees_the_layout_and_the_values(spec):
    original = Tensor.laid_out(spec, np.arange(spec.numel))
    built = to_torch(original)
    assert (built.stride(), built.storage_offset()) == (spec.strides, spec.offset)
    assert torch.equal(built, torch.from_numpy(original.array.copy()))
    assert from_torch(built).data == original.data
    assert spec.may_overlap == (len(set(positions(spec))) < spec.numel)


@given(SPECS, st.integers(2, 5))
def test_restriding_keeps_the_kind_of_layout(spec, size):
    if min(spec.shape) > 1:
        assert layout_of(restride(spec, [size] * len(spec.shape))) == layout_of(spec)


def test_distinct_counter_is_exact_and_then_close():
    hashes = np.random.default_rng(0).integers(0, 2**64, 300_000, np.uint64).tolist()
    counter = DistinctCounter()
    counter.add(hashes[:1000])
    counter.add(hashes[500:2000])
    assert len(counter) == 2000
    counter.add(hashes)
    assert len(counter) == pytest.approx(300_000, rel=0.02)
