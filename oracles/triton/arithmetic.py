"""The operations on numbers in which a GPU differs from numpy."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from opwitness.model.dtypes import Array
from opwitness.oracles.triton.values import bits_of

Binary = Callable[[Array, Array], Array]

_TF32_BITS = np.uint32(0xFFFFE000)
_NARROWEST_CONVERSION = 2  # In bytes. A float gets to 8 bits by way of 16.


def unsigned(operation: Binary) -> Binary:
    """The operation on the operands' bits, read as unsigned."""

    def apply(left: Array, right: Array) -> Array:
        result = operation(bits_of(left), bits_of(right))
        return result if result.dtype == np.bool_ else result.view(left.dtype)

    return apply


def wrapping(operation: Binary) -> Binary:
    """Addition or subtraction, which for single bits is an exclusive or."""
    return lambda left, right: left ^ right if left.dtype == np.bool_ else operation(left, right)


def quotient(left: Array, right: Array) -> Array:
    """Rounded towards zero."""
    return np.asarray((left - np.fmod(left, right)) // right)


def high_product(left: Array, right: Array) -> Array:
    wide = left.astype(object if left.itemsize == 8 else np.uint64) * right
    return np.asarray(wide >> 8 * left.itemsize).astype(left.dtype)


def _ordering_zeros(operation: Binary, on_ties: Binary) -> Binary:
    def apply(left: Array, right: Array) -> Array:
        result, is_tie = operation(left, right), left == right
        if not is_tie.any():
            return result
        return np.where(is_tie, on_ties(bits_of(left), bits_of(right)).view(left.dtype), result)

    return apply


# To a GPU, -0 is less than 0. The first two drop a NaN, and the others keep it.
max_number = _ordering_zeros(np.fmax, np.bitwise_and)
min_number = _ordering_zeros(np.fmin, np.bitwise_or)
maximum = _ordering_zeros(np.maximum, np.bitwise_and)
minimum = _ordering_zeros(np.minimum, np.bitwise_or)


def fused_multiply_add(left: Array, right: Array, addend: Array) -> Array:
    wide = np.longdouble if addend.itemsize == 8 else np.float64
    product = left.astype(wide) * right.astype(wide)
    total = product + addend.astype(wide)
    if addend.itemsize == 8:  # No float holds this product, but one holds that of two halves.
        (a, b), (c, d) = _halves(left), _halves(right)
        lost = a * c - product + a * d + b * c + b * d
        total = np.where(np.isfinite(lost) & (lost != 0), total + lost, total)
    return np.asarray(total).astype(addend.dtype)


def _halves(data: Array) -> tuple[Array, Array]:
    high = (bits_of(data) >> 26 << 26).view(np.float64).astype(np.longdouble)
    return high, data - high


def to_integer(data: Array, dtype: np.dtype[Any], *, is_signed: bool) -> Array:
    """Truncated and saturated. A NaN is 0, or just the top bit if either type has 64 bits."""
    size = max(dtype.itemsize, _NARROWEST_CONVERSION)
    limits = np.iinfo(f"{'i' if is_signed else 'u'}{size}")
    top_bit = limits.min if is_signed else limits.max // 2 + 1
    wide = data.astype(np.longdouble if size == 8 else np.float64)
    wide = np.where(np.isnan(wide), float(top_bit) if 8 in (size, data.itemsize) else 0, wide)
    return np.asarray(wide.clip(limits.min, limits.max)).astype(limits.dtype).astype(dtype)


def to_float(data: Array, dtype: np.dtype[Any], rounding: str = "n") -> Array:
    """Rounded to the nearest, towards zero, down or up, by that word's first letter.

    A float of 8 bits saturates, unless its last bits are only cut off. It is rounded once, as
    from compute capability 9.0 on: 8.9 first cuts a float32 to a float16.
    """
    if dtype == ml_dtypes.float8_e5m2 and rounding == "z":
        return (bits_of(to_float(data, np.dtype(np.float16), "z")) >> 8).astype("u1").view(dtype)
    if data.itemsize == 1 or dtype.itemsize == 1:
        data = data.astype(np.float64)
    if dtype.itemsize == 1:
        most = float(ml_dtypes.finfo(dtype).max)
        data = data.clip(-most, most)
    result = data.astype(dtype)
    if rounding == "n":
        return result
    goal = {"z": 0, "d": -np.inf, "u": np.inf}[rounding]
    back = result.astype(data.dtype)
    is_past = np.where(data > goal, back > data, back < data)
    return np.where(is_past, np.nextafter(result, np.array(goal, dtype)), result)


def to_tf32(data: Array) -> Array:
    """As a tensor core reads a float32: without the last 13 bits."""
    return np.asarray(bits_of(data) & _TF32_BITS).view(np.float32)


def matrix_product(left: Array, right: Array, addend: Array) -> Array:
    is_narrow_float = addend.dtype in (np.float16, np.float32)
    wide = np.float32 if is_narrow_float else np.float64  # Exact for products of int8.
    product = np.matmul(left.astype(wide, order="C"), right.astype(wide, order="C"))
    if addend.dtype.kind == "i":
        limits = np.iinfo(addend.dtype)  # The tensor cores saturate.
        return np.asarray((product + addend).clip(limits.min, limits.max)).astype(addend.dtype)
    return np.asarray(product + addend).astype(addend.dtype, copy=False)
