"""The element types. Everywhere else a dtype is just its name."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from opwitness.errors import FieldError, suggestion

Array = NDArray[Any]


@dataclass(frozen=True)
class DType:
    numpy: np.dtype[Any]
    kind: Literal["bool", "int", "float", "complex"]
    dlpack_code: int

    @cached_property
    def size(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def bits(self) -> np.dtype[Any]:
        """The unsigned or opaque type that holds one element's bits."""
        return np.dtype(f"u{self.size}" if self.size <= 8 else f"V{self.size}")


# Simplest first: shrinking moves towards the top of each kind.
DTYPES = {
    "float32": DType(np.dtype(np.float32), "float", 2),
    "float64": DType(np.dtype(np.float64), "float", 2),
    "float16": DType(np.dtype(np.float16), "float", 2),
    "bfloat16": DType(np.dtype(ml_dtypes.bfloat16), "float", 4),
    "float8_e4m3fn": DType(np.dtype(ml_dtypes.float8_e4m3fn), "float", 10),
    "float8_e5m2": DType(np.dtype(ml_dtypes.float8_e5m2), "float", 12),
    "float8_e4m3fnuz": DType(np.dtype(ml_dtypes.float8_e4m3fnuz), "float", 11),
    "float8_e5m2fnuz": DType(np.dtype(ml_dtypes.float8_e5m2fnuz), "float", 13),
    "int64": DType(np.dtype(np.int64), "int", 0),
    "int32": DType(np.dtype(np.int32), "int", 0),
    "int16": DType(np.dtype(np.int16), "int", 0),
    "uint8": DType(np.dtype(np.uint8), "int", 1),
    "int8": DType(np.dtype(np.int8), "int", 0),
    "bool": DType(np.dtype(np.bool_), "bool", 6),
    "complex64": DType(np.dtype(np.complex64), "complex", 5),
    "complex128": DType(np.dtype(np.complex128), "complex", 5),
}

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALVES)
FLOAT8S = tuple(name for name in DTYPES if name.startswith("float8"))
# Formats with the same widths, which are easily taken for one another.
FLOAT8_TWINS = dict(zip(FLOAT8S, FLOAT8S[2:] + FLOAT8S[:2], strict=True))
# Each complex dtype, with that of its real and imaginary parts.
COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}
INDEX_DTYPES = ("int64", "int32")
INTEGERS = tuple(name for name, dtype in DTYPES.items() if dtype.kind == "int")

_ALIASES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "fp16": "float16",
    "fp32": "float32",
    "fp64": "float64",
    "bf16": "bfloat16",
    "cfloat": "complex64",
    "cdouble": "complex128",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}


def is_float(dtype: str) -> bool:
    return dtype in DTYPES and DTYPES[dtype].kind == "float"


def float8_family(dtype: str) -> str:
    return "FNUZ" if dtype.endswith("fnuz") else "OCP"


@dataclass(frozen=True)
class FloatLimits:
    eps: float
    largest: float
    smallest_normal: float
    smallest: float


@cache
def float_limits(dtype: str) -> FloatLimits:
    info = ml_dtypes.finfo(DTYPES[dtype].numpy)
    return FloatLimits(
        float(info.eps), float(info.max), float(info.tiny), float(info.smallest_subnormal)
    )


@np.errstate(all="ignore")  # A decorator costs half of what a `with` block does.
def cast(values: Array, dtype: str) -> Array:
    """Round to `dtype`; overflow and NaN are ordinary payloads here, not warnings."""
    if values.dtype.kind == "c" and dtype not in COMPLEX_PARTS:
        values = values.real
    return values.astype(DTYPES[dtype].numpy)


def parse_dtype(text: object, field: str) -> str:
    """The name of a dtype, however torch's users spell it."""
    if not isinstance(text, str):
        raise FieldError(field, 'expected the name of a dtype, such as "float32"')
    name = text.strip().lower().removeprefix("torch.")
    name = _ALIASES.get(name, name)
    if name not in DTYPES:
        raise FieldError(field, f"unknown dtype {text!r}{suggestion(name, DTYPES)}")
    return name
