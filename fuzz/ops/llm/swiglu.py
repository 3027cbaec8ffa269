"""SwiGLU: `silu(gate) * up`."""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.llm import references
from opwitness.fuzz.ops.llm.error_bounds import Precision, Propagated, is_extreme, seldom_extreme
from opwitness.fuzz.ops.record import own_op
from opwitness.fuzz.ops.types import Args, Array, Draw, Tensor
from opwitness.model.dtypes import FLOATS
from opwitness.oracles.numerics.sensitivity import finite_size
from opwitness.oracles.op_spec import StandIn


def _calls(draw: Draw) -> Args:
    dtype, shape = draw.pick(FLOATS), operands.any_shapes(draw, 1, long=0.04)
    args = {name: tensors(draw, dtype, shape) for name in ("gate", "up")}
    return seldom_extreme(draw, args, dtype)


def _error(args: Args, size: Array, precision: Precision) -> Array:
    gate, up = args["gate"].values, finite_size(args["up"].values)
    # The sigmoid and the activation may each be stored. `exp` magnifies its argument's rounding.
    relative = precision.stored.eps + (8 + finite_size(np.minimum(gate, 0))) * precision.summed.eps
    return np.asarray(relative * size + precision.smallest * (1 + finite_size(gate)) * up)


def _extreme_elements(args: Args, outputs: Sequence[Tensor]) -> Array:
    gate, up = (is_extreme(args[name].values, args["gate"].dtype) for name in ("gate", "up"))
    return np.asarray(gate | up)


OPS = (
    own_op(
        "swiglu(Tensor gate, Tensor up) -> Tensor",
        _calls,
        (
            illegal.has_shape("up", lambda args: args["gate"].shape),
            illegal.shares_dtype("up", "gate"),
            illegal.usually_floats("gate"),
        ),
        Propagated(error=_error, free=_extreme_elements),
        StandIn(references.swiglu, references.like_first),
    ),
)
