"""How a defect's extent and the size of its error are measured, stored and matched."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opwitness.fuzz.ops.case_files import parse_case
from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.model.error_size import ErrorSize, limit_for
from opwitness.model.expectation import Expectation, Showing
from opwitness.model.extent import Extent, Occurrence
from opwitness.model.problem import Symptom
from opwitness.model.signature import Signature
from opwitness.model.target_names import holds_for, is_same_target
from opwitness.oracles.numerics.error_measure import measure_error
from support import neg, tensor

KEYS = """a-bag-of-only-padding a-last-offset-short-of-the-indices a-mask a-negative-amount
a-repeated-index a-row-of-zeros a-segment-longer-than-the-dense-tensor
a-segment-that-is-repeated-or-dropped a-stride an-FNUZ-format an-empty-bag
an-index-equal-to-padding_idx broadcasting dilation groups indices-but-no-bags
mixed-dtypes one-value-per-channel padding several-groups-in-a-row"""
NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("given", "got", "expected", "dtype", "error"),
    [
        ([1000], [1001], [1000], "float32", ErrorSize(0.000999, 1.0)),
        ([1000, -1000], [0.5], [0], "float32", ErrorSize(0.0005, 0.5)),
        ([65504], [INF], [65472], "float16", ErrorSize(0.000489, 32.0)),
        ([1], [NAN, 3], [1, 1], "float32", ErrorSize(0.667, 2.0, non_finite=True)),
        ([127], [-128], [127], "int8", ErrorSize(0.00781, 1.0)),
    ],
)
def test_an_error_is_measured_against_what_went_into_it(given, got, expected, dtype, error):
    args, wrong = {"self": tensor(given, dtype)}, np.ones(len(got), bool)
    with np.errstate(all="ignore"):
        assert measure_error(args, tensor(got, dtype), tensor(expected, dtype), wrong, 0.0) == error


def test_a_limit_follows_an_error_that_grows_and_stops_at_a_jump():
    def limit(*sizes):
        others = [ErrorSize(size, size) for size in sizes]
        return limit_for(ErrorSize(1e-5, 1e-5), others, may_overflow=False)

    assert not ErrorSize(0.01, 5).exceeds(limit(1e-4, 1e-3, 1e-2), 1)
    assert ErrorSize(0.01, 0.01).exceeds(limit(2e-5, 1e-2), 1)
    assert ErrorSize(non_finite=True).exceeds(limit(), 1)


def test_a_constant_offset_does_not_excuse_a_larger_one():
    limit = limit_for(ErrorSize(1, 1), [ErrorSize(0.5, 1)] * 10, may_overflow=False)
    assert ErrorSize(1, 1000).exceeds(limit, 1) and not ErrorSize(1, 2).exceeds(limit, 1)


occurrences = st.builds(
    lambda site, output, features: Occurrence(
        Symptom("a.b.c", "kernel", "crash", output, site), features
    ),
    st.sampled_from([None, "k.c:1", "a message"]),
    st.sampled_from([None, 0, 1]),
    st.fixed_dictionaries(
        {"self.dtype": st.sampled_from(["float32", "int8"])},
        optional={
            "self.nan": st.just("yes"),
            "self.layout": st.sampled_from(["sliced", "expanded"]),
        },
    ),
)


def extent_of(occurrence):
    return Extent.of({k: (v,) for k, v in occurrence.features.items()}, occurrence)


@given(occurrences, st.lists(occurrences, max_size=4), occurrences)
def test_an_extent_keeps_all_that_it_has_seen_through_a_case_file(first, others, elsewhere):
    extent = extent_of(first)
    for each in others:
        extent = extent.widened(each)
    extent = extent.joined(extent_of(elsewhere))
    shows = Showing("f", error=ErrorSize(0.5, 1e308, non_finite=True), flaky=True)
    record = Expectation("t", "kernel", "crash", reason='"},\n', shows=shows, trigger=extent)
    stored = CaseFile(neg([1]), all_ops()["aten.neg.default"].schema, "", (record,), ("t",))
    assert parse_case(format_case_file(stored)) == stored
    assert all(map(extent.covers, (first, *others, elsewhere)))


@given(occurrences, occurrences)
def test_an_extent_covers_no_other_dtype_or_site(first, other):
    is_alike = (
        first.dtypes == other.dtypes and first.symptom.stable_site == other.symptom.stable_site
    )
    assert is_alike or not extent_of(first).covers(other)


def test_ids_and_the_keys_that_they_hash_never_change():
    route = {"self.dtype": ("float16",), "an-empty-bag.trait": ("yes",)}
    symptoms = [
        Symptom("aten.a.default", "kernel", "crash", None, f"k.c:{n}", None, "f") for n in (1, 9)
    ]
    assert {Signature(each, (route,)).id for each in symptoms} == {"16a2b2c2"}
    keys = {trait.key for op in all_ops().values() for trait in op.traits}
    assert keys >= set(KEYS.split())


def test_a_stored_target_is_found_above_its_case(tmp_path, monkeypatch):
    for folder in (tmp_path, tmp_path / "other"):
        folder.mkdir(exist_ok=True)
        (folder / "k.py").touch()
    monkeypatch.chdir(tmp_path / "other")
    case = Path("../corpus/a.json")
    assert is_same_target("python:k.py", "python:../k.py", case)
    assert not is_same_target("python:k.py", "python:k.py", case)
    assert holds_for("executorch", "executorch:build", case)
    assert not holds_for("executorch-pte", "executorch-pte:xnnpack", case)
