"""ExecuTorch's Hadamard transform, which rotates activations before they are quantized."""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import rule, usually, with_shape
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.executorch.references import llama as references
from opwitness.fuzz.ops.llm.error_bounds import Precision, Propagated, is_extreme, seldom_extreme
from opwitness.fuzz.ops.llm.references import like_first
from opwitness.fuzz.ops.record import llama_op
from opwitness.fuzz.ops.types import Args, Array, Draw, Tensor
from opwitness.model.dtypes import FLOATS
from opwitness.oracles.numerics.sensitivity import finite_size
from opwitness.oracles.op_spec import StandIn

# The kernel also takes this times a power of two, with a matrix that only its source defines.
_OTHER_FACTOR = 28


def _calls(draw: Draw) -> Args:
    dtype, rank = draw.pick(FLOATS), draw.pick((1, 2, 2, 3))
    length = 1 << draw.integer(0, 12 if draw.chance(0.2) else 6)
    leading = [draw.size(usual=3, empty=0.02, wide=0) for _ in range(rank - 1)]
    return seldom_extreme(draw, {"mat": tensors(draw, dtype, (*leading, length))}, dtype)


def _error(args: Args, size: Array, precision: Precision) -> Array:
    values, length = finite_size(args["mat"].values), args["mat"].shape[-1]
    magnitude = values.sum(axis=-1, keepdims=True)
    relative = (length / 2 + 4) * precision.summed.eps / length**0.5
    return np.asarray(relative * magnitude + precision.overflow(magnitude))


def _extreme_rows(args: Args, outputs: Sequence[Tensor]) -> Array:
    return np.asarray(is_extreme(args["mat"].values, args["mat"].dtype).any(-1, keepdims=True))


def _is_power_of_two(args: Args, factor: int = 1) -> bool:
    quotient, remainder = divmod(args["mat"].shape[-1], factor)
    return bool(not remainder and quotient.bit_count() == 1)


def _with_length(draw: Draw, args: Args, *lengths: int) -> Args:
    return {"mat": with_shape(args["mat"], (*args["mat"].shape[:-1], draw.pick(lengths)))}


_RULES = (
    usually("has-rows", lambda args: args["mat"].ndim and args["mat"].shape[-1]),
    illegal.usually_floats("mat"),
    rule(
        "length-has-a-transform",
        lambda a: not a["mat"].numel or _is_power_of_two(a) or _is_power_of_two(a, _OTHER_FACTOR),
        lambda draw, args: _with_length(draw, args, 3, 6, 12, 3 * _OTHER_FACTOR),
    ),
    rule(
        "length-is-a-power-of-two",
        _is_power_of_two,
        lambda draw, args: _with_length(draw, args, *(_OTHER_FACTOR << n for n in range(5))),
        enforced=False,
    ),
)

OPS = (
    llama_op(
        "fast_hadamard_transform",
        _calls,
        _RULES,
        Propagated(error=_error, free=_extreme_rows),
        StandIn(references.fast_hadamard_transform, like_first),
    ),
)
