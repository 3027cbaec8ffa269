"""Moves a quantized call between int8 and uint8, so that its codes stand for the same numbers.

A plain cast would leave its zero points and activation limits out of range.
"""

from collections.abc import Collection

from msgspec.structs import replace

from opwitness.model.case import Args, Case, tensors_in
from opwitness.model.tensor import Tensor

_MIDDLES = {"int8": 0, "uint8": 128}
# These are codes of the result, which has the first tensor's dtype.
_OF_THE_RESULT = ("output_zero_point", "activation_min", "activation_max")


def zero_point_options(args: Args) -> dict[str, str | None]:
    """Each tensor of codes in a call of `@int8`, with the option that holds its zero point."""
    names = (name for name, tensor in tensors_in(args) if tensor.dtype in _MIDDLES)
    spellings = {name: (f"{name}_zero_point", "input_zero_point", "zero_point") for name in names}
    return {name: next((k for k in keys if k in args), None) for name, keys in spellings.items()}


def recoded_call(args: Args, names: Collection[str], dtype: str) -> Args:
    """The call with these tensors of codes in `dtype`. Any other call is left as it is."""
    if dtype not in _MIDDLES or args.keys().isdisjoint(_OF_THE_RESULT):
        return args
    changes: Args = {}
    for name, zero_point in zero_point_options(args).items():
        if name in names and type(tensor := args[name]) is Tensor:
            step = _MIDDLES[dtype] - _MIDDLES[tensor.dtype]
            spec = replace(tensor.spec, dtype=dtype)
            changes[name] = Tensor.laid_out(spec, tensor.numbers() + step)
            options = (zero_point, *(_OF_THE_RESULT if name == next(iter(args)) else ()))
            changes |= {k: v + step for k, v in args.items() if k in options and type(v) is int}
    return args | changes


def recoded(case: Case, names: Collection[str], dtype: str) -> Case:
    return case.with_calls(*(recoded_call(args, names, dtype) for args in case.calls))
