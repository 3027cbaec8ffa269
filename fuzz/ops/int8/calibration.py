"""Chooses a product's bias and weight scales from its sums, as a quantizer's calibration does.

With scales that are drawn blindly, nearly every result would be clamped, and any sum would pass.
Each array here has a row for each payload, and a column for each output channel.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from opwitness.fuzz.ops.int8 import bounds
from opwitness.fuzz.ops.types import Args, Array

INT32_MAX = 2**31 - 1

_GAINS = (0.3, 1.1)  # The largest result, as a share of the room that it has.
_SATURATED_SHARE, _MOST_SATURATION = 0.06, 4096
_LEAST_ROOM = 8  # Results on a side of the zero point with fewer codes are left to be clamped.
_MARGIN = 0.99  # For the rounding of a scale to float32.


class Sums(NamedTuple):
    """What is known of each channel's sums of products, in units of the bias."""

    least: Array
    most: Array
    terms: int
    magnitude: Array  # No sum's terms total more than this in size.
    worst: int  # Nor would they with any other codes.


def _room(args: Args) -> tuple[int, int]:
    """The least and the largest result that is not clamped, in steps from the zero point."""
    zero = args["output_zero_point"]
    return args["activation_min"] - zero, args["activation_max"] - zero


def biases(rng: Generator, sums: Sums, args: Args) -> Array:
    """Most move the sums to between the limits. Others are small, 0, or as large as is legal."""
    low, high = _room(args)
    shape, centre = sums.least.shape, (sums.least + sums.most) / 2
    spread = np.maximum(sums.most - sums.least, np.abs(centre) * rng.random(shape) ** 2) + 2
    centring = spread * ((low + high) / (high - low) + rng.uniform(-0.4, 0.4, shape)) - centre
    largest = max(INT32_MAX - sums.worst, 0)
    signs = np.where(rng.random(shape) < high / (high - low), 1, -1)
    huge = signs * largest * np.where(rng.random(shape) < 0.5, 1, 2 ** rng.uniform(-16, 0, shape))
    dice = rng.random((shape[0], 1))
    small = spread * rng.uniform(-1, 1, shape)
    chosen = np.select([dice < 0.75, dice < 0.88, dice < 0.97], [centring, small, huge], 0)
    return np.asarray(np.clip(np.rint(chosen), -largest, largest).astype(np.int64))


def multipliers(rng: Generator, sums: Sums, bias: Array, args: Args, count: int) -> Array:
    """`count` for each payload. They spread its results between the limits, or seldom far past."""
    low, high = _room(args)
    least, most = sums.least + bias, sums.most + bias
    down = least / low if low <= -_LEAST_ROOM else np.zeros_like(least)
    up = most / high if high >= _LEAST_ROOM else np.zeros_like(most)
    fitting = 1 / np.maximum(np.maximum(down, up), 1 / 64)
    sizes = np.abs(bias)
    allowed = np.minimum(
        bounds.MOST_SUM_ERROR / bounds.sum_error(sums.terms, sums.magnitude + sizes + 1),
        np.minimum(INT32_MAX / 2 / (sums.worst + sizes), bounds.MULTIPLIER_LIMIT),
    )
    fitting, allowed = np.minimum(fitting, allowed), _MARGIN * allowed
    if count == 1:
        fitting, allowed = (each.min(axis=1, keepdims=True) for each in (fitting, allowed))
    is_saturated = rng.random((len(fitting), 1)) < _SATURATED_SHARE
    gains = np.where(
        is_saturated,
        _MOST_SATURATION ** rng.random(fitting.shape),
        rng.uniform(*_GAINS, fitting.shape),
    )
    return np.asarray(np.clip(fitting * gains, 4 * bounds.LEAST_MULTIPLIER, allowed))
