"""What an elementwise result may be where promotion rounds an operand.

Eager rounds it before some ops and not before others, so a kernel may do either.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from opwitness.fuzz.ops.aten.pointwise_family import common_dtype, promoted
from opwitness.fuzz.ops.types import Args, Array, Tensor
from opwitness.model.dtypes import HALVES, cast, float_limits
from opwitness.oracles.numerics.sensitivity import same

_NOWHERE = np.zeros((), bool)


def operand(args: Args, name: str) -> Array:
    value = args[name]
    return np.asarray(value.values if isinstance(value, Tensor) else value, float)


def _rounded(values: Array, dtype: str) -> Array:
    return cast(cast(values, dtype), "float64")


def _converted(args: Args, dtype: str) -> Iterator[Array]:
    for name, value in promoted(args).items():
        if not (isinstance(value, Tensor) and value.dtype == dtype):
            yield operand(args, name)


def is_inexact(args: Args, dtype: str) -> Array:
    """Where `dtype` cannot hold some operand."""
    inexact = _NOWHERE
    for values in _converted(args, dtype):
        inexact = inexact | ~same(_rounded(values, dtype), values)
    return inexact


def leaves_range(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Where an operand overflows or underflows as it is promoted, which is no small error."""
    dtype, leaves = outputs[0].dtype, _NOWHERE
    for values in _converted(args, dtype):
        error = np.abs(_rounded(values, dtype) - values)
        leaves = leaves | (error > float_limits(dtype).eps * np.abs(values))
    return leaves


def on_rounded_operands(
    function: Callable[[Array, Array], Array], args: Args, dtype: str
) -> Iterator[Array]:
    """Its results with `self` and `other` each kept, rounded to `dtype` or rounded to float32."""
    ways = ("float64", dtype, "float32" if dtype in HALVES else dtype)
    first, second = (
        [_rounded(operand(args, name), way) for way in dict.fromkeys(ways)]
        for name in ("self", "other")
    )
    return itertools.starmap(function, itertools.product(first, second))


def changes_order(args: Args, outputs: Sequence[Tensor]) -> Array:
    """Half operands may be compared in float32, which keeps what promotion would round away."""
    dtype = common_dtype(args)
    if dtype not in HALVES or not is_inexact(args, dtype).any():
        return _NOWHERE
    orders = list(on_rounded_operands(lambda a, b: 2 * (a < b) + (a == b), args, dtype))
    return np.asarray((np.array(orders) != orders[0]).any(axis=0))
