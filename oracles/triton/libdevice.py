"""The functions of CUDA's libdevice, each computed in a wider float and then rounded."""

import ctypes
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch

from opwitness.model.dtypes import Array
from opwitness.oracles.triton import arithmetic
from opwitness.oracles.triton.errors import Obstacle
from opwitness.oracles.triton.values import bits_of

Function = Callable[..., Any]


def _from_torch(function: Function) -> Function:
    return lambda x: function(torch.from_numpy(x.copy())).numpy()


def _from_libm(name: str) -> Function:
    """torch's Bessel functions have only seven digits right."""
    signature = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)
    return lambda x: np.vectorize(signature((name, ctypes.CDLL("libm.so.6"))), "d")(x)


def _round(x: Array) -> Array:
    """Halves go away from zero."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _remainder(x: Array, y: Array) -> Array:
    rest = np.fmod(x, 2 * y)
    return np.where(np.isinf(y), np.fmod(x, y), rest - np.rint(rest / y) * y)


def _bit_length(bits: Array) -> Array:
    return np.asarray(np.frompyfunc(int.bit_length, 1, 1)(bits.astype(object)))


_NUMPYS = """acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh exp exp2 expm1 fabs
floor fmod hypot isinf isfinite isnan ldexp log log10 log1p log2 pow rint signbit sin sinh sqrt tan
tanh trunc"""
_TORCHS = {
    **{name: name for name in ("erf", "erfc", "erfcx", "erfinv")},
    "cyl_bessel_i0": "i0",
    "cyl_bessel_i1": "i1",
    "lgamma": "gammaln",
    "normcdf": "ndtr",
    "normcdfinv": "ndtri",
}
_OF_FLOATS: dict[str, Function] = {
    **{name: getattr(np, name) for name in _NUMPYS.split()},
    **{name: _from_torch(getattr(torch.special, own)) for name, own in _TORCHS.items()},
    **{name: _from_libm(name) for name in ("j0", "j1", "y0", "y1", "tgamma")},
    "cospi": lambda x: np.sin(np.pi * (0.5 - np.abs(_remainder(x, np.array(2.0))))),
    "erfcinv": lambda x: -_OF_FLOATS["normcdfinv"](x / 2) / np.sqrt(2),
    "exp10": lambda x: 10**x,
    "fast_pow": lambda x, y: np.exp2(y * np.log2(x)),  # So a negative base gives NaN.
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "fdivide": np.divide,
    "finite": np.isfinite,
    "fma": arithmetic.fused_multiply_add,
    "llrint": np.rint,
    "llround": _round,
    "nearbyint": np.rint,
    "powi": np.power,
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "remainder": _remainder,
    "rhypot": lambda x, y: 1 / np.hypot(x, y),
    "round": _round,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "saturate": lambda x: np.nan_to_num(x).clip(0, 1),
    "scalbn": np.ldexp,
    "sinpi": lambda x: np.sin(np.pi * _remainder(x, np.array(1.0))) * (1 - 2 * (np.rint(x) % 2)),
}
_OF_BITS: dict[str, Function] = {
    "abs": np.abs,
    "llabs": np.abs,
    "clz": lambda x: 8 * x.itemsize - _bit_length(bits_of(x)),
    "ffs": lambda x: _bit_length(bits_of(x & -x)),
    "popc": lambda x: np.bitwise_count(bits_of(x)),
    "nextafter": np.nextafter,
    "umulhi": arithmetic.unsigned(arithmetic.high_product),
    "umul64hi": arithmetic.unsigned(arithmetic.high_product),
}
# Each of these has a name for every way to round, as in `fdiv_rz`.
_ROUNDED: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": _OF_FLOATS["rsqrt"],
    **dict.fromkeys(("ma", "maf"), lambda x, y, z: x * y + z),
}
_TO_WHOLE = {"n": np.rint, "z": np.trunc, "d": np.floor, "u": np.ceil}


def call(symbol: str, operands: Sequence[Array], dtype: np.dtype[Any]) -> Array:
    """The result, in `dtype`, of the function that the linker knows as `symbol`."""
    return np.asarray(_function(symbol.removeprefix("__nv_"), dtype)(*operands))


@cache
def _function(name: str, dtype: np.dtype[Any]) -> Function:
    if "_as_" in name:
        return lambda x: x.view(dtype)
    if conversion := re.fullmatch(r"(u?)\w+2(u?)(?:float|double|int|ll)_r(.)", name):
        is_from_unsigned, is_to_unsigned, rounding = conversion.groups()
        if dtype.kind == "i":
            whole = _TO_WHOLE[rounding]
            return lambda x: arithmetic.to_integer(whole(x), dtype, is_signed=not is_to_unsigned)
        read = bits_of if is_from_unsigned else np.asarray
        return lambda x: arithmetic.to_float(read(x).astype(np.longdouble), dtype, rounding)
    if (rounded := re.fullmatch(r"[fd](\w+)_r(.)", name)) and rounded[1] in _ROUNDED:
        if rounded[2] != "n":
            return _widened(_ROUNDED[rounded[1]], np.longdouble, dtype, rounded[2])
        # Rounding a longdouble to the nearest float64 would round twice.
        nearest = _OF_FLOATS["fma"] if rounded[1] in ("ma", "maf") else _ROUNDED[rounded[1]]
        return _widened(nearest, np.float64, dtype, "n")
    untyped = re.sub(r"(f|d|ll)$", "", name)  # The suffix names the operands' type.
    for stem in (name, untyped, untyped.removeprefix("fast_")):
        if stem in _OF_FLOATS:
            return _widened(_OF_FLOATS[stem], np.float64, dtype, "n")
        if function := _OF_BITS.get(stem):
            return lambda *operands: function(*operands).astype(dtype)
    raise Obstacle(f"libdevice's {name}")


def _widened(function: Function, wide: type, dtype: np.dtype[Any], rounding: str) -> Function:
    def apply(*operands: Array) -> Array:
        result = function(*[x.astype(wide) if x.dtype.kind == "f" else x for x in operands])
        if dtype.kind == "i":
            return arithmetic.to_integer(result, dtype, is_signed=True)
        return arithmetic.to_float(result, dtype, rounding)

    return apply
