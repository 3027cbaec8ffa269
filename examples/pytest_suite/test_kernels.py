"""The Python API in an ordinary test suite."""

import pytest
import torch
from hypothesis import given, settings
from torch import Tensor

import opwitness


def softmax(x, dim, half_to_float):
    if not x.numel():
        return torch.empty_like(x)
    wide = x.double()
    powers = (wide - wide.amax(dim, keepdim=True)).exp()
    return (powers / powers.sum(dim, keepdim=True)).to(x.dtype)


def careless_softmax(x, dim, half_to_float):
    return x.exp() / x.exp().sum(dim, keepdim=True)


@settings(deadline=None)
@given(opwitness.cases("aten._softmax"))
def test_softmax_conforms(case):
    opwitness.assert_conforms(case, softmax)


@pytest.mark.xfail(raises=opwitness.ConformanceError, strict=True, reason="exp overflows")
@settings(deadline=None, derandomize=True)
@given(opwitness.cases("aten._softmax", supports="float32 contiguous"))
def test_careless_softmax_conforms(case):
    opwitness.assert_conforms(case, careless_softmax)


@torch.library.custom_op("suite::segment_sum", mutates_args=())
def segment_sum(values: Tensor, offsets: Tensor) -> Tensor:
    segments = values.double().split(offsets.diff().tolist())
    return torch.stack([each.sum() for each in segments]).to(values.dtype)


@segment_sum.register_fake
def _(values, offsets):
    return values.new_empty(offsets.shape[0] - 1)


def calls(draw):
    dtype, total = draw.float_dtype(), draw.size()
    offsets = draw.offsets(torch.int64, segments=draw.size(empty=False), total=total)
    return {"values": draw.tensor(dtype, [total]), "offsets": offsets}


def reference(values, offsets):
    segment_of_value = torch.repeat_interleave(offsets.diff())
    return values.new_zeros(len(offsets) - 1).index_add(0, segment_of_value, values)


opwitness.declare_op(segment_sum, calls=calls, reference=reference)


@settings(deadline=None)
@given(opwitness.cases(segment_sum))
def test_segment_sum_and_its_fake_conform(case):
    opwitness.assert_conforms(case)


def test_calls_can_be_recorded_for_the_fuzzer(tmp_path):
    with opwitness.record_examples(tmp_path) as files:
        assert segment_sum(torch.ones(5), torch.tensor([0, 2, 5])).tolist() == [2, 3]
    assert len(files) == 1
