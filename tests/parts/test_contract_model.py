"""Reading contracts and an adapter's limits, and the inputs that they admit."""

import math
import tomllib

import numpy as np
import pytest

from opwitness.errors import OpwitnessError
from opwitness.model.case import Case
from opwitness.model.contract import merged, parse_contract
from opwitness.model.contract_inputs import confined, why_outside
from opwitness.model.dtypes import DTYPES
from opwitness.model.schema import Parameter, Schema
from opwitness.model.supported import parse_supported
from opwitness.model.tensor import Spec, Tensor

SCHEMA = Schema(
    "toy.norm.default",
    (
        Parameter("x", "Tensor"),
        Parameter("bias", "Tensor", optional=True, required=False),
        Parameter("dim", "int", required=False, default=0),
        Parameter("window", "int", is_list=True, required=False, default=(1,)),
        Parameter("eps", "float", required=False, default=1e-5),
        Parameter("mode", "str", required=False, default="none"),
        Parameter("keep", "bool", required=False, default=False),
        Parameter("memory_format", "MemoryFormat", optional=True, required=False),
    ),
    returns=2,
)


def contract(**keys):
    return parse_contract(keys, "contract", needs_ops=False)


def call(x, **options):
    return Case(SCHEMA.op, (SCHEMA.with_defaults({"x": x, **options}),))


def ones(*shape):
    return Tensor.of(np.ones(shape), "float32")


SLICED = ones(2).sliced()
FAR = Tensor(Spec("float32", (2,), (2**31,)), SLICED.data)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"rtoll": 1}, "contract.rtoll: unknown field; did you mean 'rtol'"),
        ({"rtol": "1e-3"}, "contract.rtol: expected a number, got '1e-3'; write it without quotes"),
        ({"rtol": 1}, "would pass a result of 0"),
        ({"atol": -1}, "contract.atol: expected a finite number that is not negative"),
        ({"ulps": math.inf}, "contract.ulps: expected a finite number"),
        ({"accumulate": "int8"}, "contract.accumulate: expected one of float32"),
        ({"finite": "yes"}, "contract.finite: expected true or false"),
        ({"range": [1, 0]}, "the least value, 1, is above the most, 0"),
        ({"range": {"x": 4}}, "contract.range.x: expected the least and the most"),
        ({"range": {"bais": [0, 1]}}, "no tensor or number named 'bais'; did you mean 'bias'"),
        ({"overwrites": ["dim"]}, "no input tensor named 'dim'; there are x and bias"),
        ({"outputs": [2]}, "has no output 2; it has outputs 0 to 1"),
        ({"outputs": []}, "nothing would be checked"),
    ],
)
def test_a_bad_contract_names_its_fault(keys, message):
    with pytest.raises(OpwitnessError, match=message):
        contract(**keys).check_names(SCHEMA)


def test_terms_read_back_as_the_same_contract():
    given = contract(
        rtol=1.2345678e-3,
        accumulate="half",
        finite=True,
        range={"x": (0, math.inf), "*": (-1e15, 1e15)},
        outputs=0,
        overwrites="x",
    )
    text = "\n".join(f"{key} = {value}" for key, value in given.terms().items())
    assert contract(**tomllib.loads(text)) == given


def test_contracts_of_one_op_promise_only_what_each_does():
    first = contract(rtol=0.1, accumulate="bfloat16", range=[-4, 2], outputs=[0, 1])
    second = contract(rtol=0.01, atol=1, accumulate="float16", range=[0, 9], outputs=[1])
    wanted = contract(rtol=0.1, atol=1, accumulate="bfloat16", range=[0, 2], outputs=[1])
    assert merged([first, second]).terms() == wanted.terms()
    with pytest.raises(OpwitnessError, match="no value in common"):
        merged([first, contract(range=[3, 4])])


@pytest.mark.parametrize("ends", [(-1e4, 1e4), (0.1, 0.7), (0, math.inf), (1e-30, 3), (-100, -3)])
@pytest.mark.parametrize(
    "dtype", ["float64", "bfloat16", "float16", "float8_e4m3fn", "int8", "int64"]
)
def test_any_bits_are_brought_into_a_range_and_stay_varied(dtype, ends):
    if dtype.startswith("int") and ends == (0.1, 0.7):
        ends = (1, 7)
    bits = np.random.default_rng(0).bytes(512 * DTYPES[dtype].size)
    x, limits = Tensor(Spec.contiguous(dtype, (512,)), bits), contract(range={"x": ends})
    (moved,) = confined(limits, SCHEMA, [call(x)])
    before, after = x.numbers(), moved.first_call["x"].numbers()
    assert ((ends[0] <= after) & (after <= ends[1])).all() and len(set(after)) >= 3
    was_inside = (ends[0] <= before) & (before <= ends[1])
    assert (after == before)[was_inside].all()
    assert why_outside(limits, SCHEMA, moved) is None
    assert (why_outside(limits, SCHEMA, call(x)) is None) == was_inside.all()


def test_a_plain_range_binds_float_tensors_and_finite_binds_numbers_too():
    limits = contract(range=[2, 3], finite=True)
    inside = call(Tensor.of([2.5], "float32"), bias=Tensor.of([9], "int32"))
    assert why_outside(limits, SCHEMA, inside) is None
    outside = inside.with_calls(inside.first_call | {"eps": math.inf})
    assert why_outside(limits, SCHEMA, outside) == "`eps` holds inf"
    assert confined(limits, SCHEMA, [outside])[0].first_call["eps"] == 1


def test_scratch_is_never_expanded():
    expanded = call(Tensor(Spec("float32", (2,), (0,)), ones(2).data))
    limits = contract(overwrites=["x"])
    assert "share a place" in why_outside(limits, SCHEMA, expanded)
    assert confined(limits, SCHEMA, [expanded]) == [call(ones(2))]


@pytest.mark.parametrize(
    ("text", "admitted", "declined"),
    [
        ("rank=1..2", call(ones(2, 2)), call(ones(1), bias=ones(1, 1, 1))),
        ("rank=2 bias.rank=1", call(ones(2, 2), bias=ones(2)), call(ones(2), bias=ones(2))),
        ("x.shape[-1] % 4", call(ones(3, 8)), call(ones(8, 3))),
        ("x.shape[1]=2,8..", call(ones(1, 9)), call(ones(2))),
        ("numel=1.. rank = 0 .. 4", call(ones(1)), call(ones(0))),
        ("bias.layout=contiguous", call(FAR, bias=ones(2)), call(ones(2), bias=SLICED)),
        ("contiguous x.layout=strided", call(FAR), call(ones(2), bias=SLICED)),
        ("near", call(SLICED), call(ones(2), bias=FAR)),
        ("x.layout=near", call(SLICED, bias=FAR), call(FAR)),
        ("x.layout=channels_last", call(ones(2, 2)), call(ones(2, 2, 2, 2))),
        ("mode=near", call(FAR, mode="near"), call(ones(2))),
        ("dim=-1", call(ones(2, 2), dim=1), call(ones(2, 2, 2), dim=1)),
        ("dim=0", call(ones(2, 2), dim=-2), call(ones(2, 2), dim=2)),
        ("bias=None", call(ones(1)), call(ones(1), bias=ones(1))),
        ("bias=given,float32", call(ones(1), bias=ones(1)), call(ones(1))),
        ("window=1..3", call(ones(1), window=(1, 3)), call(ones(1), window=(1, 4))),
        ("window.length=2", call(ones(1), window=(5, 5)), call(ones(1))),
        ("mode=none,'tanh'", call(ones(1)), call(ones(1), mode="erf")),
        ("keep=True eps=1e-6..", call(ones(1), keep=True), call(ones(1), keep=True, eps=0.0)),
    ],
)
def test_a_limit_admits_what_it_says(text, admitted, declined):
    supported = parse_supported(text, SCHEMA.op)
    supported.check_names(SCHEMA)
    assert supported.admits(admitted) and not supported.admits(declined)


@pytest.mark.parametrize(
    ("text", "is_admitted"),
    [("contiguous", False), ("contiguous channels-last", True), ("near", True), ("", True)],
)
def test_only_a_kernel_that_can_give_a_channels_last_result_is_asked_for_one(text, is_admitted):
    supported = parse_supported(text, SCHEMA.op)
    assert supported.admits(call(ones(1, 2, 2, 1), memory_format="contiguous_format"))
    asked = call(ones(1, 2, 2, 1), memory_format="channels_last")
    assert supported.admits(asked) == is_admitted


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.rnak=2", "unknown property 'rnak'; did you mean 'rank'"),
        ("dims=1", "no argument 'dims'; did you mean 'dim'"),
        ("x.shape%32", "a shape takes a dimension"),
        ("x%32", "x is not a number"),
        ("x.shape[0]%0", "expected a positive integer"),
        ("rank=4..1", "holds no number"),
        ("rank=1-4", "expected numbers"),
        ("x=none", "x cannot be left out"),
        ("x=flaot32", "unknown dtype 'flaot32'"),
        ("dim=last", "expected a number for dim"),
        ("dim.rank=1", "dim is not a tensor"),
        ("x.length=1", "x is not a list"),
        ("x=contiguous", "a layout is given as x.layout=contiguous"),
        ("x=float32,contiguous", "contiguous is a layout, and not a dtype"),
        ("x.layout=contigous", "unknown layout 'contigous'; did you mean 'contiguous'"),
        ("x.layout=far", "unknown layout 'far'"),
        ("x.layout%2", "expected one of contiguous, channels-last, near, strided"),
        ("dim.layout=near", "dim is not a tensor"),
        ("output.layout=near", "no argument 'output'"),
    ],
)
def test_a_bad_limit_names_its_fault(text, message):
    with pytest.raises(OpwitnessError, match=message):
        parse_supported(text, SCHEMA.op).check_names(SCHEMA)
