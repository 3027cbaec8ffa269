"""Which findings of real systems share a group, and the order in which reports list them."""

import random

import pytest

from opwitness.model.causes import causes_of, group_names
from opwitness.model.names import family_of
from opwitness.model.problem import Symptom
from opwitness.model.run import Entry

SEGFAULT = "lowering to linalg: died with SIGSEGV"
UINT8, HALF = {"self.dtype": "uint8"}, {"self.dtype": "float16"}


def finding(op, kind, route=(), *, path="kernel", category="", mistakes=(), facts=(), **place):
    symptom = Symptom(f"aten.{op}.default", path, kind, **place)
    route = {name: (value,) for name, value in dict(route).items()}
    return causes_of(
        symptom, route, category=category, mistakes=mistakes, **dict.fromkeys(facts, True)
    )


def in_float32(op, category, route):
    return finding(op, "value", route, category=category, mistakes=["computes in float32"])


@pytest.mark.parametrize(
    ("first", "second", "is_one"),
    [
        (
            finding("mm", "crash", UINT8, site=SEGFAULT),
            finding("lt", "crash", UINT8, site=SEGFAULT),
            True,
        ),
        (
            finding("mm", "crash", UINT8, site=SEGFAULT),
            finding("mm", "crash", site=SEGFAULT),
            False,
        ),
        (
            finding("mm", "crash", site=SEGFAULT),
            finding("avg_pool1d", "crash", site=SEGFAULT),
            False,
        ),
        (finding("sum", "crash", UINT8, site=SEGFAULT), finding("sum", "value", UINT8), False),
        (
            finding("gather", "value", {"self.layout": "channels-last"}),
            finding("gather", "memory", {"index.layout": "channels-last"}),
            True,
        ),
        (
            finding("gather", "value", {"self.layout": "channels-last"}),
            finding("flip", "value", {"self.layout": "channels-last"}),
            False,
        ),
        (
            finding("avg_pool2d", "value", HALF | {"self.long": "yes"}),
            finding("avg_pool3d", "value", HALF | {"self.large": "yes"}),
            True,
        ),
        (
            finding("avg_pool2d", "value", HALF),
            finding("avg_pool2d_backward", "value", HALF),
            False,
        ),
        (
            in_float32("sum", "reduction", {"self.dtype": "float64"}),
            in_float32("sum", "reduction", {"self.large": "yes"}),
            True,
        ),
        (
            finding("reflection_pad1d", "value", HALF, path="decomposition"),
            finding("reflection_pad2d", "shape", HALF, path="decomposition"),
            True,
        ),
        (
            finding("max_pool2d", "value", {"self.nan": "yes", "padding.trait": "yes"}),
            finding("max_pool3d", "value", {"self.nan": "yes"}),
            True,
        ),
        (
            finding("cat", "shape", {"self.empty": "yes", "call.dynamic": "sequence"}),
            finding("cat", "rejects-valid", {"self.empty": "yes"}, site="resize"),
            True,
        ),
        (
            finding("arange", "value", facts=["is_extreme"]),
            finding("arange", "rejects-valid", site="resize", facts=["is_extreme"]),
            True,
        ),
        (
            finding("pool", "rejects-valid", site="modulo", facts=["is_result_empty"]),
            finding("pool", "rejects-valid", site="division", facts=["is_result_empty"]),
            True,
        ),
        (
            finding("split", "memory", UINT8 | {"the planned output.dtype": "float32"}),
            finding("split", "memory", {"the planned output.dtype": "float64"}),
            True,
        ),
        (
            finding("norm", "shape", path="fake", rule="usual", facts=["is_outside_contract"]),
            finding("norm", "shape", path="fake", rule="weight-length"),
            False,
        ),
        (
            finding("cat", "shape", {"call.dynamic": "sequence"}),
            finding("cat", "shape"),
            False,
        ),
        (in_float32("ceil", "pointwise", {}), in_float32("floor", "pointwise", {}), True),
        (
            finding("max", "value", {"self.nan": "yes"}, category="reduction"),
            finding("argmin", "value", {"self.nan": "yes", "self.rank": "0"}, category="reduction"),
            True,
        ),
        (in_float32("ceil", "pointwise", {}), in_float32("sum", "reduction", {}), False),
        (
            finding("mm", "memory", site="k.c:3", pointer="null"),
            finding("mm", "memory", site="k.c:9", pointer="null"),
            True,
        ),
        (finding("mm", "memory", site="k.c:3"), finding("mm", "memory", site="k.c:9"), False),
        (finding("mm", "memory", site="k.c:3"), finding("addmm", "memory", site="k.c:3"), True),
        (
            finding("narrow", "crash", {"dim": "negative"}, site="tensor.h:136"),
            finding("sum", "crash", {"self.rank": "0"}, site="tensor.h:136"),
            False,
        ),
    ],
)
def test_what_shares_a_group(first, second, is_one):
    assert (len(set(group_names([first, second]))) == 1) == is_one


@pytest.mark.parametrize(
    "ops",
    [
        "q.embedding_2bit q.embedding_4bit q.embedding_byte",
        "f.FloatToFused8BitRowwiseQuantized f.HalfToFusedNBitRowwiseQuantizedSBHalf",
        "a._native_batch_norm_legit a.native_batch_norm",
        "a.copy a.copy_",
    ],
)
def test_siblings_are_one_family(ops):
    assert len({family_of(f"{op}.default") for op in ops.split()}) == 1


@pytest.mark.parametrize("seed", range(20))
def test_groups_are_the_chains_of_shared_keys_in_any_order(seed):
    source = random.Random(seed)
    causes = [source.sample("abcdefghijklmnopqrstuvwxyz", source.randint(1, 2)) for _ in range(14)]
    linked = [set(keys) for keys in causes]
    for _ in causes:
        linked = [set().union(*(other for other in linked if other & own)) for own in linked]
    assert group_names(causes) == list(map(min, linked)) == group_names(causes[::-1])[::-1]


def test_priority_comes_before_kind_and_name():
    def entry(op, kind, priority):
        return Entry(op, op, "kernel", kind, "new", True, 1, "", None, priority=priority)

    entries = [entry("div", "value", "low"), entry("bmm", "memory", "normal")]
    entries.append(entry("sum", "value", "high"))
    assert [each.op for each in sorted(entries, key=lambda e: e.rank)] == ["sum", "bmm", "div"]
