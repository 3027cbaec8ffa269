"""Multipliers and shifts for a Python kernel of an op in `@int8`.

`opwitness_int8.h` gives a C kernel the same numbers.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, SupportsFloat

_ADD_LEFT_SHIFT = 20
_LOGIT_FRACTION_BITS, _LARGEST_LOGIT = 26, 31


class FixedPoint(NamedTuple):
    """The number `multiplier * 2 ** (shift - 31)`. The multiplier is from 2**30 to 2**31 - 1."""

    multiplier: int
    shift: int


class AddParameters(NamedTuple):
    """Each operand, less its zero point, is shifted left and scaled. Their sum is scaled again."""

    left_shift: int
    self: FixedPoint
    other: FixedPoint
    output: FixedPoint


class SoftmaxParameters(NamedTuple):
    """What takes a code's difference from its row's largest to a logit with 26 fractional bits."""

    multiplier: int
    left_shift: int
    diff_min: int  # A difference below it counts for nothing.


def fixed_point(real: float) -> FixedPoint:
    """The nearest to a positive number."""
    if not 0 < real < math.inf:
        raise ValueError(f"a multiplier must be positive and finite, got {real}")
    fraction, shift = math.frexp(real)
    rounded = math.floor(math.ldexp(fraction, 31) + 0.5)
    carry = rounded >> 31
    return FixedPoint(rounded >> carry, shift + carry)


def multipliers(
    input_scale: float, weight_scales: Iterable[SupportsFloat], output_scale: float
) -> list[FixedPoint]:
    """For a convolution or a linear layer: one for each of the weight's scales."""
    return [fixed_point(input_scale * float(each) / output_scale) for each in weight_scales]


def add_parameters(self_scale: float, other_scale: float, output_scale: float) -> AddParameters:
    common = 2 * max(self_scale, other_scale)
    output = math.ldexp(common, -_ADD_LEFT_SHIFT) / output_scale
    reals = self_scale / common, other_scale / common, output
    return AddParameters(_ADD_LEFT_SHIFT, *map(fixed_point, reals))


def softmax_parameters(input_scale: float) -> SoftmaxParameters:
    multiplier, shift = fixed_point(math.ldexp(input_scale, _LOGIT_FRACTION_BITS))
    radius = int(math.ldexp(_LARGEST_LOGIT, _LOGIT_FRACTION_BITS - shift))
    return SoftmaxParameters(multiplier, shift, -radius)
