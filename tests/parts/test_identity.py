"""Symptoms from real systems that are one defect, and near misses that are two."""

import pytest

from opwitness.model.causes import causes_of, group_names
from opwitness.model.extent import Occurrence
from opwitness.model.problem import Symptom
from opwitness.model.signature import Signature

SYMBOLIC, SEQUENCE = {"fake.inference": "symbolic"}, {"call.dynamic": "sequence"}
SLICED = {"permute.layout": "sliced"}


def seen(path, kind, route=(), op="aten.a.default", **more):
    return Signature(Symptom(op, path, kind, **more), ({k: (v,) for k, v in dict(route).items()},))


def refusal(path, route, site, **more):
    return seen(path, "rejects-valid", route, site=site, **more)


def lax(path, rule):
    return seen(path, "accepts-invalid", {f"{rule}.rule": "yes"}, rule=rule)


def groups(*signatures, **facts):
    return group_names([causes_of(each.symptom, each.routes[0], **facts) for each in signatures])


def wrong(*features):
    return seen("kernel", "value", dict.fromkeys(features, "yes"))


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        (refusal("kernel", SEQUENCE, "k.c:1"), refusal("kernel", SEQUENCE, "k.c:2"), "finding"),
        (
            refusal("kernel", {}, "k.c:1", function="f"),
            refusal("kernel", {}, "k.c:2", function="g"),
            "nothing",
        ),
        (
            refusal("kernel", {}, "k.c:1", function="f"),
            refusal("kernel", {}, "k.c:2", function="f"),
            "finding",
        ),
        (lax("decomposition", "rank"), lax("decomposition", "dtype"), "finding"),
        (lax("kernel", "rank"), lax("kernel", "dtype"), "group"),
        (wrong("self.nan"), wrong("other.nan"), "finding"),
        (wrong("self.nan"), wrong("self.inf"), "group"),
        (wrong("self.large"), wrong("self.inf"), "finding"),
        (seen("eager", "value", SLICED), seen("eager", "shape", SLICED), "group"),
        (seen("fake", "dtype", output=1), seen("decomposition", "dtype", output=1), "group"),
        (refusal("fake", SYMBOLIC, "x"), refusal("fake", SYMBOLIC, "x", op="aten.b.out"), "group"),
        (refusal("kernel", SEQUENCE, "x"), refusal("kernel", SEQUENCE, "y", op="a.b.c"), "nothing"),
    ],
)
def test_what_two_symptoms_share(first, second, shared):
    features = {name: values[0] for name, values in second.routes[0].items()}
    if first.absorbs(second, Occurrence(second.symptom, features)):
        assert shared == "finding"
    else:
        assert shared == ("group" if len(set(groups(first, second))) == 1 else "nothing")


@pytest.mark.parametrize(
    ("signature", "id_"),
    [
        (wrong(), "9bce0034"),
        (wrong("self.long", "self.nan"), "40f69943"),
        (wrong("mixed-dtypes.trait"), "e9732bb9"),
        (wrong("call.huge"), "fa9307fc"),
        (seen("eager", "value", SLICED), "43752503"),
        (
            seen("kernel", "value", {"self.dtype": "float16", "self.large": "yes"}),
            "d74627e9",
        ),
        (lax("decomposition", "rank"), "81cea743"),
        (lax("kernel", "rank"), "8664cb5f"),
        (refusal("fake", SYMBOLIC, "x"), "0a1201e6"),
        (seen("kernel", "memory", site="k.c:3", function="f"), "60d927a9"),
        (seen("kernel", "crash", {"rank.rule": "yes"}), "13b2f6bc"),
        (seen("kernel", "stateful", SEQUENCE), "1d29559b"),
        (seen("fake", "stride", SYMBOLIC, output=0), "700d5e41"),
        (seen("kernel", "dtype", {"self.dtype": "bfloat16"}, output=0), "feaef853"),
        (seen("decomposition", "shape", {"empty-bag.trait": "yes"}), "2a9ed052"),
    ],
)
def test_ids_are_those_that_runs_have_stored(signature, id_):
    assert signature.id == id_
