"""Ops that a mask or a tensor of counts steers, so that a size may depend on the data."""

import math
from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule, usually, with_element, with_shape
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Draw
from opwitness.model.dtypes import INDEX_DTYPES, cast


def _mostly_selecting(draw: Draw, dtype: str, shape: Sequence[int]) -> Payloads:
    """A tensor that is seldom all zeros, which would select nothing and leave nothing to judge."""
    spec, rows = tensors(draw, dtype, shape)
    is_zero = ~cast(rows, "float64").any(axis=1, keepdims=True)
    is_replaced = is_zero & (draw.rng.random((len(rows), 1)) < 0.75)
    return Payloads(spec, np.where(is_replaced, cast(np.ones(1), dtype), rows))


def _nonzero_calls(draw: Draw) -> Args:
    # The result for a 0-d tensor has no columns, so that too is kept rare.
    shape = operands.any_shapes(draw, least=int(draw.chance(0.7)))
    return {"self": _mostly_selecting(draw, draw.pick(operands.ANY), shape)}


def _masked_calls(draw: Draw) -> Args:
    dtype, shape, is_tight = draw.pick(operands.ANY), operands.any_shapes(draw), draw.chance(0.5)
    own = operands.broadcasting_to(draw, shape) if draw.chance(0.3) else shape
    args = {"value": operands.scalars(draw, dtype), "self": tensors(draw, dtype, own)}
    mask = _mostly_selecting(draw, "bool", operands.broadcasting_to(draw, shape))
    copies = math.prod(np.broadcast_shapes(own, mask.spec.shape)) // max(mask.spec.numel, 1)
    needed = (int(mask.values.sum(axis=1).max()) * copies,)
    return args | {"mask": mask, "source": tensors(draw, dtype, needed if is_tight else shape)}


def _selected(args: Args) -> int:
    shape = operands.broadcast_shape(args["self"], args["mask"])
    return int(np.count_nonzero(np.broadcast_to(args["mask"].array, shape)))  # type: ignore[arg-type]


def _count_calls(draw: Draw) -> Args:
    dtype, is_sized, most = draw.pick(INDEX_DTYPES), draw.chance(0.5), draw.pick((3, 3, 1, 9))
    counts = below(draw.rng, (draw.size(usual=6, long=0.01),), most + 1)
    rows = draw.rng.permuted(np.tile(counts, (draw.n_payloads, 1)), axis=1)
    return {
        "repeats": tensors(draw, dtype, counts.shape, rows, writable=True),
        "output_size": int(counts.sum()) if is_sized else None,
    }


def _total(args: Args) -> int:
    return int(args["repeats"].numbers().sum())


_MASK_RULES = (
    illegal.has_dtype("mask", ("bool", "uint8"), ("float32", "int32")),
    illegal.has_dtype("mask", ("bool",), ("uint8",), enforced=False),
    operands.broadcastable("self", "mask"),
)

OPS = (
    aten("nonzero", "indexing", _nonzero_calls),
    aten("masked_select", "indexing", _masked_calls, _MASK_RULES),
    aten(
        "masked_fill.Scalar",
        "indexing",
        _masked_calls,
        (*_MASK_RULES, operands.scalar_fits("value", "self")),
    ),
    aten(
        "masked_scatter",
        "indexing",
        _masked_calls,
        (
            *_MASK_RULES,
            illegal.shares_dtype("source", "self"),
            rule(
                "source-suffices",
                lambda args: args["source"].numel >= _selected(args),
                lambda draw, a: {"source": with_shape(a["source"], (max(_selected(a) - 1, 0),))},
            ),
        ),
    ),
    aten(
        "repeat_interleave.Tensor",
        "indexing",
        _count_calls,
        (
            illegal.has_rank("repeats", 1),
            illegal.has_dtype("repeats", INDEX_DTYPES, ("float32", "int16"), enforced=False),
            rule(
                "counts-not-negative",
                lambda args: (args["repeats"].numbers() >= 0).all(),
                lambda draw, a: (
                    a["repeats"].data
                    and {"repeats": with_element(a["repeats"], 0, -1), "output_size": None}
                ),
            ),
            rule(
                "output-size-is-the-total",
                lambda a: a["output_size"] in (None, _total(a)) or not a["repeats"].data,
                lambda draw, args: {"output_size": _total(args) + draw.pick((1, -1))},
            ),
            usually("usual-output-size", lambda a: a["output_size"] in (None, _total(a))),
        ),
    ),
)
