"""Quantized addition and multiplication, with a grid for each operand and one for the result."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from opwitness.fuzz.generation.strategies import illegal, operands
from opwitness.fuzz.generation.strategies.illegal import rule, usually
from opwitness.fuzz.ops.int8 import bounds, codes, fakes, records, references
from opwitness.fuzz.ops.types import Args, Array, Draw, Rule, Shape, Trait
from opwitness.oracles.op_spec import StandIn

_PARAMETERS = (
    "Tensor self, Tensor other, float self_scale, int self_zero_point, float other_scale, "
    "int other_zero_point, float output_scale, int output_zero_point, int activation_min, "
    "int activation_max"
)
_OPERANDS = ("self", "other")
_LEAST_RATIO = 2.0**-10  # Of an addend's scale to the result's, as XNNPACK requires.
# TensorFlow Lite shifts each addend left by 20 bits, and XNNPACK's multipliers have as many.
_ADDEND_UNIT = 2.0**-20
# The result's range as a share of the widest. The narrow ones suit codes near their zero points.
_USUAL_RANGES, _NARROW_RANGES = (1, 1, 1, 0.8, 0.5), (0.2, 0.05, 0.01, 0.0001)


def _calls(draw: Draw, *, adds: bool) -> Args:
    dtype, is_binary = codes.code_dtypes(draw), draw.chance(0.2)
    first, second = (codes.scales(draw, is_binary=is_binary) for _ in _OPERANDS)
    if adds:  # Mostly alike, or else one addend would hardly count.
        apart = draw.pick((0, 0, 0, 1, -1, 2, -2, 4, -4, 7, -7))
        second = math.ldexp(math.frexp(second)[0], math.frexp(first)[1] + apart)
    zeros = [codes.zero_points(draw, dtype) for _ in _OPERANDS]
    ends = np.subtract.outer(codes.RANGES[dtype], zeros) * (first, second)
    results = (np.add if adds else np.multiply).outer(*ends.T)

    # The result's grid spans the possible results, as a quantizer would have it.
    scale = np.ptp(results) / 255
    spanning = codes.RANGES[dtype][0] + round(-results.min() / scale)
    zero_point = draw.pick((spanning, spanning, spanning, codes.zero_points(draw, dtype)))
    scale *= draw.pick(_NARROW_RANGES if draw.chance(0.15) else _USUAL_RANGES)
    scale *= 1 + draw.integer(0, 99) / 500
    scale = max(scale, (max(first, second) if adds else first * second) / 100)
    args = {
        "self_scale": first,
        "self_zero_point": zeros[0],
        "other_scale": second,
        "other_zero_point": zeros[1],
        "output_scale": 2.0 ** round(math.log2(scale)) if is_binary else codes.as_float32(scale),
        "output_zero_point": zero_point,
    } | codes.activation_limits(draw, dtype, zero_point)

    broadcast = draw.pick(_OPERANDS) if draw.chance(0.3) else None
    shape = operands.any_shapes(draw, 1, long=0.02)
    shape = tuple(max(size, 1) for size in shape)
    for name, zero in zip(_OPERANDS, zeros, strict=True):
        own = operands.broadcasting_to(draw, shape) if name == broadcast else shape
        args[name] = codes.codes(draw, dtype, own, zero)
    return args


def _ratios(args: Args) -> list[float]:
    return [args[f"{name}_scale"] / args["output_scale"] for name in _OPERANDS]


def _multiplier(args: Args) -> float:
    return float(args["self_scale"] * args["other_scale"] / args["output_scale"])


def _sizes(args: Args) -> list[Array]:
    """A kernel may scale each code and its zero point apart."""
    return [np.abs(args[name].values) + abs(args[f"{name}_zero_point"]) for name in _OPERANDS]


def _sum_slack(args: Args, exact: Array) -> Array:
    ratio = max(_ratios(args))
    # Two addends, each rounded twice, and then their sum's first rounding.
    shifted = 2.5 * 2 * ratio * _ADDEND_UNIT
    return np.asarray(shifted + ratio * _ADDEND_UNIT * sum(_sizes(args)))


def _product_slack(args: Args, exact: Array) -> Array:
    multiplier = _multiplier(args)
    in_floats = bounds.sum_error(1, math.prod(_sizes(args)) * multiplier)
    in_floats = np.minimum(in_floats, bounds.MOST_SUM_ERROR)
    return np.asarray(np.maximum(in_floats, bounds.first_rounding(multiplier)))


def _rules(in_range: Rule) -> tuple[Rule, ...]:
    return (
        records.holds_codes("self"),
        rule(
            "other-dtype",
            lambda args: args["other"].dtype == args["self"].dtype,
            lambda draw, args: {"other": args["other"].astype(draw.pick(("int16", "float32")))},
            repairs=lambda args: {"other": args["other"].astype(args["self"].dtype)},
        ),
        records.NOT_EMPTY,
        operands.broadcastable(*_OPERANDS),
        *(each for name in (*_OPERANDS, "output") for each in records.grid_rules(name, "self")),
        *records.activation_rules("self"),
        in_range,
    )


def _shape(args: Args) -> Shape:
    return np.broadcast_shapes(args["self"].shape, args["other"].shape)


def _simpler(args: Args, *, adds: bool) -> Iterator[Args]:
    """The same ratios with a result's scale of 1, and single elements."""
    first, second = _ratios(args) if adds else (_multiplier(args), 1.0)
    scales = {"self_scale": codes.as_float32(first), "other_scale": codes.as_float32(second)}
    yield args | scales | {"output_scale": 1.0}
    yield args | {name: illegal.with_shape(args[name], (1,)) for name in _OPERANDS}


_TRAITS = (
    Trait("broadcasting", lambda args: args["self"].shape != args["other"].shape),
    records.off_the_middle("a-zero-point-in-self", "self_zero_point", "self"),
    records.off_the_middle("a-zero-point-in-other", "other_zero_point", "self"),
    records.off_the_middle("an-output-zero-point", "output_zero_point", "self"),
)
_RATIOS_IN_RANGE = usually(
    "scale-ratios-in-range",
    lambda args: all(_LEAST_RATIO <= each < bounds.MULTIPLIER_LIMIT for each in _ratios(args)),
)
_MULTIPLIER_IN_RANGE = usually(
    "multiplier-in-range",
    lambda args: bounds.LEAST_MULTIPLIER <= _multiplier(args) < bounds.MULTIPLIER_LIMIT,
)

OPS = (
    records.int8_op(
        f"add({_PARAMETERS})",
        partial(_calls, adds=True),
        _rules(_RATIOS_IN_RANGE),
        bounds.Requantized(slack=_sum_slack),
        StandIn(references.add, fakes.elementwise),
        shape=_shape,
        traits=_TRAITS,
        simpler=partial(_simpler, adds=True),
    ),
    records.int8_op(
        f"mul({_PARAMETERS})",
        partial(_calls, adds=False),
        _rules(_MULTIPLIER_IN_RANGE),
        bounds.Requantized(slack=_product_slack),
        StandIn(references.mul, fakes.elementwise),
        shape=_shape,
        traits=(*_TRAITS, Trait("a-multiplier-above-1", lambda args: _multiplier(args) > 1)),
        simpler=partial(_simpler, adds=False),
    ),
)
