"""The harness that a maintainer would write in an afternoon, for opwitness to be measured against.

It uses `@given` with numpy array strategies, a fresh `FakeTensorMode` for each case and
`assert_close`. It reaches the C kernel through opwitness's own sanitized worker, one case at a
time, so that both sides pay the same for ASan. It steers clear of the calls on which eager is
known to crash, since it would stop there.
"""

import contextlib
import time
from collections.abc import Callable

import numpy as np
import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from torch._subclasses.fake_tensor import FakeTensorMode

_FLOATS = st.sampled_from([np.float32, np.float64, np.float16])
_NUMBERS = _FLOATS | st.sampled_from([np.int64, np.int32])


class OutOfTime(BaseException):
    pass


def _tensors(dtype, shape, low=-4, high=4):
    is_float = np.issubdtype(dtype, np.floating)
    elements = st.floats(low, high, width=16) if is_float else st.integers(low, high)
    return arrays.arrays(dtype, shape, elements=elements).map(torch.from_numpy)


@st.composite
def _bags(draw):
    rows, columns = draw(st.integers(1, 8)), draw(st.integers(1, 8))
    count, bags = draw(st.integers(0, 16)), draw(st.integers(1, 4))
    index_dtype = draw(st.sampled_from([np.int64, np.int32]))
    offsets = draw(_tensors(index_dtype, bags, 0, count)).sort().values
    offsets[0] = 0
    return {
        "weight": draw(_tensors(draw(_FLOATS), (rows, columns))),
        "indices": draw(_tensors(index_dtype, count, 0, rows - 1)),
        "offsets": offsets,
        "mode": draw(st.integers(0, 2)),
        "padding_idx": draw(st.integers(-1, rows - 1)),
    }


@st.composite
def _additions(draw):
    shapes = arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=5)
    first, second = (draw(_tensors(draw(_NUMBERS), s)) for s in draw(shapes).input_shapes)
    return {"self": first, "other": second, "alpha": draw(st.integers(-2, 3))}


@st.composite
def _sums(draw):
    shape = draw(arrays.array_shapes(max_dims=4, min_side=0, max_side=5))
    dims = list(draw(arrays.valid_tuple_axes(len(shape))))
    return {
        "self": draw(_tensors(draw(_NUMBERS), shape)),
        "dim": dims,
        "keepdim": draw(st.booleans()),
    }


@st.composite
def _convolutions(draw):
    spatial, groups, dtype = draw(st.integers(1, 2)), draw(st.integers(1, 2)), draw(_FLOATS)
    batch, inputs, outputs = (draw(st.integers(1, 3)) for _ in range(3))

    def sizes(low, high):
        return [draw(st.integers(low, high)) for _ in range(spatial)]

    transposed = draw(st.booleans())
    channels = (inputs * groups, outputs) if transposed else (outputs * groups, inputs)
    return {
        "input": draw(_tensors(dtype, (batch, inputs * groups, *sizes(5, 7)))),
        "weight": draw(_tensors(dtype, (*channels, *sizes(1, 3)))),
        "bias": draw(st.none() | _tensors(dtype, outputs * groups)),
        "stride": sizes(1, 2),
        "padding": sizes(0, 2),
        "dilation": sizes(1, 2),
        "transposed": transposed,
        "output_padding": [0] * spatial,
        "groups": groups,
    }


@st.composite
def _norms(draw):
    shape, dtype = (
        draw(arrays.array_shapes(min_dims=2, max_dims=4, min_side=2, max_side=4)),
        draw(_FLOATS),
    )
    return {
        "input": draw(_tensors(dtype, shape)),
        "weight": draw(st.none() | _tensors(dtype, shape[1])),
        "bias": draw(st.none() | _tensors(dtype, shape[1])),
        "running_mean": draw(_tensors(dtype, shape[1])),
        "running_var": draw(_tensors(dtype, shape[1], 0.5)),
        "training": draw(st.booleans()),
        "momentum": draw(st.floats(0, 1)),
        "eps": 1e-5,
    }


STRATEGIES = {
    "aten._embedding_bag.default": _bags(),
    "aten.add.Tensor": _additions(),
    "aten.sum.dim_IntList": _sums(),
    "aten.convolution.default": _convolutions(),
    "aten.native_batch_norm.default": _norms(),
}


def run(name: str, function, check: Callable[[dict], None], seconds: float, number: int) -> None:
    """`check` runs eager and the kernel, and compares them."""
    deadline = time.monotonic() + seconds

    @seed(number)
    @settings(
        max_examples=10**9,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(STRATEGIES[name])
    def test(args):
        if time.monotonic() > deadline:
            raise OutOfTime
        with FakeTensorMode() as mode:
            function(
                **{k: mode.from_tensor(v) if torch.is_tensor(v) else v for k, v in args.items()}
            )
        check(args)

    with contextlib.suppress(OutOfTime):
        test()
