"""Calls with complex numbers, and their real twins."""

from opwitness.model.case import Args
from opwitness.model.dtypes import COMPLEX_PARTS
from opwitness.model.tensor import Tensor


def has_complex(args: Args) -> bool:
    """Whether a tensor, a number or a dtype in the call is complex."""
    return any(map(_is_complex, args.values()))


def _is_complex(value: object) -> bool:
    if type(value) is Tensor:
        return value.spec.dtype in COMPLEX_PARTS
    if type(value) is tuple:
        return any(map(_is_complex, value))
    return type(value) is complex or (type(value) is str and value in COMPLEX_PARTS)


def real_twin(args: Args) -> Args:
    """The call with only the real part of everything."""
    return {name: _real(value) for name, value in args.items()} if has_complex(args) else args


def _real(value: object) -> object:
    if type(value) is Tensor and value.dtype in COMPLEX_PARTS:
        return value.astype(COMPLEX_PARTS[value.dtype])
    if type(value) is tuple:
        return tuple(map(_real, value))
    if type(value) is str:
        return COMPLEX_PARTS.get(value, value)
    return value.real if type(value) is complex else value
