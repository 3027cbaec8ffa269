"""The harness that a maintainer would write in an afternoon, for opwitness to be measured against.

It uses `@given` with numpy array strategies, a fresh `FakeTensorMode` for each case and
`assert_close`. It reaches the C kernel through opwitness's own sanitized worker, one case at a
time, so that both sides pay the same for ASan. It steers clear of the calls on which eager is
known to crash or to be wrong, since it would stop there.
"""

import contextlib
import time

import numpy as np
import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from torch._subclasses.fake_tensor import FakeTensorMode

from opwitness.model.case import Case
from opwitness.model.outcome import FILL
from opwitness.oracles.targets import load_target
from opwitness.oracles.targets.base import Request
from opwitness.oracles.torch_internals import schema_of
from opwitness.oracles.torch_tensors import from_torch, spec_of, to_torch

OP = "aten._embedding_bag.default"


class OutOfTime(BaseException):
    pass


@st.composite
def bag_calls(draw):
    rows, columns = draw(st.integers(1, 8)), draw(st.integers(1, 8))
    count, bags = draw(st.integers(0, 16)), draw(st.integers(1, 4))
    dtype = draw(st.sampled_from([np.float32, np.float64, np.float16]))
    index_dtype = draw(st.sampled_from([np.int64, np.int32]))
    weight = draw(arrays.arrays(dtype, (rows, columns), elements=st.floats(-4, 4, width=16)))
    indices = draw(arrays.arrays(index_dtype, count, elements=st.integers(0, rows - 1)))
    offsets = np.sort(draw(arrays.arrays(index_dtype, bags, elements=st.integers(0, count))))
    offsets[0] = 0
    return {
        "weight": torch.from_numpy(weight),
        "indices": torch.from_numpy(indices),
        "offsets": torch.from_numpy(offsets),
        "mode": draw(st.integers(0, 2)),
        "padding_idx": draw(st.integers(-1, rows - 1)),
    }


def _map_tensors(function, args):
    return {k: function(v) if isinstance(v, torch.Tensor) else v for k, v in args.items()}


def run(seconds: float, random_seed: int) -> int:
    """Returns how many cases it judged."""
    op, schema = torch.ops.aten._embedding_bag.default, schema_of(OP)
    kernels = load_target("bundled").kernels
    deadline, judged = time.monotonic() + seconds, 0

    @seed(random_seed)
    @settings(
        max_examples=10**9,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(bag_calls())
    def check(args):
        nonlocal judged
        if time.monotonic() > deadline:
            raise OutOfTime
        eager = op(**args)
        with FakeTensorMode() as mode:
            fake = op(**_map_tensors(mode.from_tensor, args))
        assert [(t.dtype, t.shape) for t in fake] == [(t.dtype, t.shape) for t in eager]
        case = Case(OP, (schema.with_defaults(_map_tensors(from_torch, args)),))
        request = Request([case], [spec_of(tensor) for tensor in eager], 10)
        [[(outcome,)]] = kernels.run(schema, [request], FILL)
        torch.testing.assert_close(to_torch(outcome.outputs[0]), eager[0], atol=1e-2, rtol=1e-2)
        judged += 1

    with contextlib.suppress(OutOfTime):
        check()
    kernels.close()
    return judged
