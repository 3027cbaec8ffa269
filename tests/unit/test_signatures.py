"""Symptoms from real systems that are one defect, and near misses that are two."""

import pytest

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
        (lax("kernel", "rank"), lax("kernel", "dtype"), "nothing"),
        (wrong("self.nan"), wrong("other.nan"), "finding"),
        (wrong("self.nan"), wrong("self.inf"), "nothing"),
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
        assert shared == ("group" if first.group == second.group else "nothing")
