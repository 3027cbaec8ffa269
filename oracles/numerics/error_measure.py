"""Measures how wrong an output is, so that a recorded defect does not excuse a worse one."""

import sys

import numpy as np

from opwitness.model.case import Args, tensors_in
from opwitness.model.dtypes import DTYPES, Array, float_limits, is_float
from opwitness.model.error_size import ErrorSize, rounded
from opwitness.model.tensor import Tensor

_NEAR_ZERO = 0.01  # Below it, the usual tolerances are more absolute than relative.


def measure_error(
    args: Args, got: Tensor, expected: Tensor, wrong: Array, bound: Array | float
) -> ErrorSize:
    """`wrong` marks the flat elements of `got` that are further than `bound` from `expected`.

    The relative error is taken against the largest magnitude that went into an element, so
    cancellation does not make a small error look large.
    """
    mine, right = got.numbers()[wrong], expected.numbers()[wrong]
    inputs = [tensor.parts for _, tensor in tensors_in(args) if tensor.dtype == got.dtype]
    scale: Array | float = max(1.0, *(_largest(each.numbers()) for each in (expected, *inputs)))
    is_non_finite = np.zeros(mine.shape, bool)
    if is_float(got.dtype):
        limits = float_limits(got.dtype)
        # A slight error can carry a result that is near the dtype's limit over it.
        is_near_limit = (np.abs(mine) > limits.largest / 2) & (np.abs(right) > limits.largest / 2)
        is_non_finite = ~(np.isfinite(mine) & np.isfinite(right)) & ~is_near_limit
        mine, right = (np.clip(each, -limits.largest, limits.largest) for each in (mine, right))
        distance = np.abs(mine - right)
        scale = np.maximum(scale, np.broadcast_to(bound, wrong.shape)[wrong] / limits.eps)
    else:
        distance = _integer_distance(mine, right, got.dtype)
    distance = np.where(is_non_finite, 0, np.minimum(distance, sys.float_info.max))
    relative = distance / np.maximum(scale, np.abs(mine.astype(np.float64)))
    return ErrorSize(
        rounded(_largest(relative)), rounded(_largest(distance)), bool(is_non_finite.any())
    )


def furthest_position(got: Array, expected: Array, wrong: Array) -> int:
    """The wrong element with the largest error relative to its own size."""
    mine, right = got.astype(np.float64), expected.astype(np.float64)
    errors = np.nan_to_num(np.abs(mine - right) / (np.abs(right) + _NEAR_ZERO), nan=np.inf)
    return int(np.where(wrong, errors, -1).argmax())


def _integer_distance(mine: Array, right: Array, dtype: str) -> Array:
    """The distance modulo the dtype's range, since a result that is off by one may wrap."""
    nearest = np.rint(right) if right.dtype.kind == "f" else right  # A reference may not round.
    difference = mine - nearest.astype(mine.dtype)
    return np.asarray(np.abs(difference.astype(f"i{DTYPES[dtype].size}").astype(np.float64)))


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)].astype(np.float64)).max(initial=0))
