import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwitness.errors import FieldError, OpwitnessError
from opwitness.fuzz.ops.case_files import parse_case, read_case
from opwitness.model.case import Plan, content_digest
from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.model.dtypes import DTYPES
from opwitness.model.expectation import Expectation, Platform
from opwitness.model.tensor import Spec, Tensor
from opwitness.model.values import decode_values, encode_values
from support import CORPUS, EMBEDDING, RECORDS, batches, case, longs, tensor

WEIGHT = {"dtype": "float32", "shape": [2, 1], "values": [1.0, 2.0]}
INDICES = {"dtype": "int64", "shape": [1], "values": [1]}
CLEAN = {"format": 1, "op": EMBEDDING, "args": {"weight": WEIGHT, "indices": INDICES}}


def parse(document):
    return parse_case(json.dumps(document))


def with_weight(**changes):
    return {**CLEAN, "args": {"weight": {**WEIGHT, **changes}, "indices": INDICES}}


@given(st.sampled_from([name for name in DTYPES if name != "bool"]), st.data())
def test_values_round_trip_bit_for_bit(dtype, data):
    size = DTYPES[dtype].size
    element = st.binary(min_size=size, max_size=size)
    parts = data.draw(st.lists(st.tuples(st.lists(element, max_size=4), st.integers(1, 20))))
    raw = b"".join(b"".join(pattern) * times for pattern, times in parts)
    original = Tensor(Spec.contiguous(dtype, [len(raw) // size]), raw)
    text = json.dumps(encode_values(original), allow_nan=False)
    assert decode_values(json.loads(text), dtype, original.shape, "values").tobytes() == raw


@pytest.mark.parametrize("op", RECORDS, ids=lambda op: op.name)
def test_generated_cases_round_trip(op):
    for first, *_ in batches(op, 10, n_payloads=1):
        text = format_case_file(CaseFile(first, op.schema, note='a "note"\né'))
        stored = parse_case(text)
        assert (content_digest(stored.case), stored.note) == (content_digest(first), 'a "note"\né')


def test_long_repetitive_payloads_are_compact():
    encoded = encode_values(tensor([7] + [1, 2] * 2000 + [0.1]))
    assert encoded == [7.0, {"repeat": [1.0, 2.0], "times": 2000}, 0.1]


def test_defaults_are_left_out_and_filled_in():
    stored = parse(CLEAN)
    assert stored.case == case(EMBEDDING, weight=tensor([[1], [2]]), indices=longs([1]))
    assert json.loads(format_case_file(stored)) == CLEAN


@pytest.mark.parametrize(
    "document",
    [
        with_weight(dtype="torch.float32"),
        with_weight(dtype="Float32"),
        with_weight(dtype="float"),
        with_weight(values=[[1], [2]]),
        with_weight(strides=[1, 1], offset=0),
        {**CLEAN, "op": "aten::embedding"},
        {**CLEAN, "op": "torch.ops.aten.embedding.default"},
    ],
)
def test_other_spellings_read_like_the_clean_one(document):
    assert parse(document) == parse(CLEAN)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_encodings_and_line_ends(tmp_path, encoding):
    path = tmp_path / "case.json"
    path.write_bytes(json.dumps(CLEAN, indent=2).replace("\n", "\r\n").encode(encoding))
    assert read_case(path) == parse(CLEAN)


def test_bare_non_finite_numbers():
    bare = parse(with_weight(values=[float("nan"), float("-inf")]))
    assert bare == parse(with_weight(values=["nan", "-inf"]))
    assert np.isnan(bare.case.calls[0]["weight"].flat[0])


def test_plans():
    assert parse({**CLEAN, "plan": "fake"}).case.plan == Plan("fake")
    given = {"dtypes": ["half"], "shapes": [[4, 1]], "bounds": {"indices": [4]}}
    expected = Plan(None, ("float16",), ((4, 1),), (("indices", (4,)),))
    assert parse({**CLEAN, "plan": given}).case.plan == expected


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (with_weight(dtype="flaot32"), "args.weight.dtype: unknown dtype 'flaot32'; did you mean"),
        (with_weight(values=[1]), "args.weight.values: shape [2, 1] needs 2 values, not 1"),
        (with_weight(values=[1, "x"]), "args.weight.values: 'x' is not a number"),
        (with_weight(values=[[1, 2]]), "the nested lists do not have shape [2, 1]"),
        (with_weight(dtype="float16", values=[1, 1e6]), "out of the range of float16"),
        (with_weight(dtype="int8", values=[1, 200]), "200 is not a value of int8"),
        (with_weight(dtype="int64", values=[1, 1.5]), "1.5 is not a value of int64"),
        (with_weight(stride=[1, 1]), "args.weight.stride: unknown field; did you mean 'strides'?"),
        (with_weight(strides=[1]), "args.weight.strides: needs 2 entries"),
        (with_weight(strides=[0, 1]), "put different values in one place"),
        (with_weight(strides=[-1, 1]), "args.weight.strides: -1 is outside the range"),
        (with_weight(shape=[2**20, 2**20]), "args.weight.shape: past the limit"),
        (with_weight(shape=[1] * 17), "rank 17 is past the limit"),
        (with_weight(values=[{"repeat": 1, "times": 10**15}]), "needs 2 values"),
        ({**CLEAN, "args": {"weight": WEIGHT}}, "args.indices: missing"),
        ({**CLEAN, "op": "aten.embeding.default"}, "op: unknown op"),
        ({**CLEAN, "format": 2, "novelty": 1}, "format: 2 is newer"),
        ({**CLEAN, "calls": []}, 'either "args" or "calls"'),
        ({**CLEAN, "plan": "eagre"}, "plan.from: unknown value 'eagre'; did you mean 'eager'?"),
        ({**CLEAN, "expect": [{"target": "t", "path": "fake", "kind": "x"}]}, "expect[0].kind"),
        (
            {"op": EMBEDDING, "calls": [CLEAN["args"], with_weight(dtype="half")["args"]]},
            "calls[1].weight: only sizes",
        ),
    ],
)
def test_faults_name_the_field_and_cause(document, message):
    with pytest.raises(FieldError) as error:
        parse(document)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ('{"op": 1,}', "line 1.*comma"),
        ("// mine\n{}", "no comments"),
        ('{"op": None}', "null"),
        ('{"op": 1, "op": 2}', "twice"),
        ("[" * 10**5, "deeply"),
    ],
    ids=["empty", "comma", "comment", "python", "repeated", "nested"],
)
def test_broken_json(text, message):
    with pytest.raises(FieldError, match=message):
        parse_case(text)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["repeat", "times", "bounds", "dtypes", "shapes"]), inner)
    ),
    max_leaves=6,
)


@given(
    st.sampled_from([*WEIGHT, "strides", "offset", "op", "args", "plan", "expect", "note"]), JSON
)
def test_any_damage_is_read_or_refused_cleanly(key, value):
    is_tensor_field = key in (*WEIGHT, "strides", "offset")
    try:
        stored = parse(with_weight(**{key: value}) if is_tensor_field else {**CLEAN, key: value})
    except OpwitnessError as error:
        assert str(error)
    else:
        assert parse_case(format_case_file(stored)).case.calls == stored.case.calls


def leaves(value, path=()):
    yield path
    members = enumerate(value) if isinstance(value, list) else ()
    for key, item in value.items() if isinstance(value, dict) else members:
        yield from leaves(item, (*path, key))


STORED = [path.read_text() for path in sorted(CORPUS.rglob("*.json"))]


@settings(max_examples=500)
@given(st.sampled_from(STORED), JSON | st.sampled_from([2**63, -1, "0x7f", "\ud800"]), st.data())
def test_damage_anywhere_in_a_stored_case_is_read_or_refused_cleanly(text, value, data):
    document = parent = json.loads(text)
    *keys, last = data.draw(st.sampled_from([*leaves(document)][1:]))
    for key in keys:
        parent = parent[key]
    parent[last] = value
    try:
        stored = parse(document)
    except OpwitnessError as error:
        assert 0 < len(str(error)) < 600
    else:
        again = parse_case(format_case_file(stored))
        assert (content_digest(again.case), again.expect) == (
            content_digest(stored.case),
            stored.expect,
        )


@pytest.mark.parametrize(
    ("expectation", "applies"),
    [
        (Expectation("torch", "fake", "dtype"), True),
        (Expectation("bundled", "kernel", "value"), False),
        (Expectation("python:./k.py", "kernel", "value"), True),
        (Expectation("python:other.py", "kernel", "value"), False),
        (Expectation("torch", "eager", "value", versions={"torch": "==2.13.*"}), True),
        (Expectation("torch", "eager", "value", versions={"torch": ">=2.14"}), False),
        (Expectation("torch", "eager", "value", cpu=("AVX512",)), False),
        (Expectation("torch", "eager", "value", cpu=("avx2",)), True),
    ],
)
def test_where_an_expectation_applies(expectation, applies, tmp_path):
    environment = Platform("python:k.py", {"torch": "2.13.0+cpu"}, "AVX2")
    assert expectation.applies(environment, tmp_path / "case.json") is applies
