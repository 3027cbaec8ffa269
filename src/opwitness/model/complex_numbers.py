"""Calls with complex numbers, and their real twins."""

from typing import Any, Literal

from msgspec.structs import replace

from opwitness.model.case import Args
from opwitness.model.dtypes import COMPLEX_PARTS
from opwitness.model.tensor import Tensor

Part = Literal["real", "imag"]


def has_complex(args: Args) -> bool:
    """Whether a tensor, a number or a dtype in the call is complex."""
    return any(map(_is_complex, args.values()))


def _is_complex(value: object) -> bool:
    if type(value) is Tensor:
        return value.spec.dtype in COMPLEX_PARTS
    if type(value) is tuple:
        return any(map(_is_complex, value))
    return type(value) is complex or (type(value) is str and value in COMPLEX_PARTS)


def real_twin(args: Args, part: Part = "real") -> Args:
    """The call with only one part of every complex number."""
    return {k: part_of(value, part) for k, value in args.items()} if has_complex(args) else args


def part_of(value: Any, part: Part) -> Any:
    if type(value) is Tensor and value.dtype in COMPLEX_PARTS:
        dtype = COMPLEX_PARTS[value.dtype]
        return Tensor(replace(value.spec, dtype=dtype), getattr(value.flat, part).tobytes())
    if type(value) is tuple:
        return tuple(part_of(each, part) for each in value)
    if type(value) is str:
        return COMPLEX_PARTS.get(value, value)
    return getattr(value, part) if type(value) is complex else value
