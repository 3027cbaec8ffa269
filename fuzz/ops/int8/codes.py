"""Draws of codes, zero points, scales and activation limits."""

import math

import numpy as np

from opwitness.fuzz.generation.strategies.payloads import below, payloads
from opwitness.fuzz.generation.strategies.tensors import Payloads, tensors
from opwitness.fuzz.ops.types import Args, Draw, Shape

RANGES = {"int8": (-128, 127), "uint8": (0, 255)}

_DTYPES = ("int8", "int8", "int8", "uint8")
_NEAR = 3  # Codes this close to the zero point give small sums, and so large multipliers.


def code_dtypes(draw: Draw) -> str:
    return draw.pick(_DTYPES)


def middle(dtype: str) -> int:
    """The zero point of a symmetric grid."""
    return RANGES[dtype][0] + 128


def zero_points(draw: Draw, dtype: str) -> int:
    """The middle; the lowest code, as after a ReLU; one near the middle; the highest; or any."""
    low, high = RANGES[dtype]
    near, anywhere = middle(dtype) + draw.integer(0, 40) - 20, draw.integer(low, high)
    return draw.pick((middle(dtype), low, low, near, near, near, near, anywhere, anywhere, high))


def as_float32(scale: float) -> float:
    """Models store their scales so, which spares a kernel one rounding."""
    return float(np.float32(scale))


def scales(draw: Draw, *, is_binary: bool) -> float:
    """From 2**-10 to 2. Powers of two give exact ties."""
    power = 2.0 ** -draw.integer(0, 10)
    return power if is_binary else as_float32(power * (1 + draw.integer(0, 999) / 1000))


def activation_limits(draw: Draw, dtype: str, zero_point: int) -> Args:
    """None, those of a ReLU with or without a ceiling, or any that are well apart."""
    low, high = RANGES[dtype]
    floor = min(zero_point, high - 64)
    ceiling, cut = draw.integer(floor + 48, high), draw.integer(1, 80)
    shapes = ((floor, high), (floor, ceiling), (low + cut, high - cut), (low, high - cut))
    least, most = draw.pick(shapes) if draw.chance(0.35) else (low, high)
    return {"activation_min": least, "activation_max": most}


def codes(draw: Draw, dtype: str, shape: Shape, zero_point: int) -> Payloads:
    """Payloads that use the whole range, that stay near the zero point, or that are hostile."""
    low, high = RANGES[dtype]
    values = payloads(draw, dtype, *shape)
    size = (len(values), math.prod(shape))
    # It follows from the seed, so that in one payload all tensors are of the same sort.
    sort = (np.arange(len(values))[:, None] + draw.seed // 32) % 5
    anywhere = low + below(draw.rng, size, 256)
    near = np.clip(zero_point - _NEAR + below(draw.rng, size, 2 * _NEAR + 1), low, high)
    return tensors(draw, dtype, shape, np.select([sort == 0, sort == 2], [anywhere, near], values))
