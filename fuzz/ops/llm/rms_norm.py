"""Root mean square normalization."""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule, setting, usually
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.aten import normalization
from opwitness.fuzz.ops.aten.row_norm import LAYER_RULES, has_parameter_shape, row_length
from opwitness.fuzz.ops.llm.error_bounds import Precision, Propagated, is_extreme, seldom_extreme
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Array, Draw, Tensor
from opwitness.model.dtypes import FLOATS
from opwitness.oracles.numerics.reference_calls import widened
from opwitness.oracles.numerics.sensitivity import accumulator_of, finite_size


def _calls(draw: Draw) -> Args:
    dtype, weight_dtype = normalization.parameter_dtypes(draw)
    eps, has_weight = draw.pick((1e-5, 1e-6, None, 1e-3, 0.5)), draw.chance(0.75)
    shape = operands.any_shapes(draw, 1, long=0.08)
    first = draw.integer(0, len(shape) - 1) if draw.chance(0.25) else len(shape) - 1
    normalized = tuple(max(size, 1) for size in shape[first:])
    args = {
        "input": tensors(draw, dtype, shape[:first] + normalized),
        "normalized_shape": normalized,
        "weight": tensors(draw, weight_dtype, normalized) if has_weight else None,
        "eps": eps,
    }
    return seldom_extreme(draw, args, dtype)


def _eps(args: Args) -> float:
    return float(accumulator_of(args["input"].dtype).eps if args["eps"] is None else args["eps"])


def _reference_call(args: Args) -> Args:
    """The default `eps` depends on the dtype, so it is settled before the call is widened."""
    return widened(args | {"eps": _eps(args)})


def _rows_and_weight(args: Args) -> tuple[Array, Array]:
    rows = args["input"].numbers().reshape(-1, row_length(args))
    return rows, args["weight"].numbers() if args["weight"] else np.ones(1)


def _error(args: Args, size: Array, precision: Precision) -> Array:
    rows, weight = map(finite_size, _rows_and_weight(args))
    stored, summed = precision
    # Llama stores the normalized row before it applies the weight, and others store the scale.
    relative = stored.eps + (row_length(args) / 2 + 8) * summed.eps
    scale = 1 / np.sqrt((rows**2).mean(axis=1, keepdims=True) + _eps(args))
    underflow = stored.smallest * weight + summed.smallest * (rows + scale)
    overflow = precision.overflow((rows**2).sum(axis=1, keepdims=True))
    return np.asarray(relative * size + (underflow + overflow).reshape(size.shape))


def _extreme_elements(args: Args, outputs: Sequence[Tensor]) -> Array:
    rows, weight = (is_extreme(each, args["input"].dtype) for each in _rows_and_weight(args))
    reached = np.broadcast_to(rows.any(axis=1, keepdims=True) | weight, rows.shape)
    return reached.reshape(args["input"].shape)


_RULES = (
    *LAYER_RULES,
    has_parameter_shape("weight"),
    illegal.has_dtype("input", FLOATS, ("int32",)),
    normalization.usual_dtypes(("weight",)),
    usually("rows-not-empty", row_length),
    rule("eps-positive", lambda args: _eps(args) > 0, setting(eps=0.0), enforced=False),
)

OPS = (
    aten(
        "rms_norm",
        "norm",
        _calls,
        _RULES,
        Propagated(error=_error, free=_extreme_elements),
        reference_call=_reference_call,
    ),
)
