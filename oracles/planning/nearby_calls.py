"""Finds a legal call that is a few edits away from an illegal one. The edits know no op."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from opwitness.errors import MALFORMED
from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES
from opwitness.model.schema import Parameter
from opwitness.model.tensor import Shape, Spec, Tensor
from opwitness.oracles.op_spec import OpSpec, Rule

_MOST_EDITS = 5
_MOST_NUMBERS = 12
_MOST_ELEMENTS = 1 << 18
_USUAL_DTYPES = ("float32", "int64", "int32", "bool", "uint8", "int8", "float16", "complex64")


def nearby_legal_call(op_spec: OpSpec, args: Args) -> Args | None:
    """Edit the call to satisfy one broken rule after another. `None` if no edits do."""
    rules, parameters = op_spec.rules, op_spec.schema.parameters
    for _ in range(_MOST_EDITS):
        if (broken := _first_broken(rules, args)) == len(rules):
            return args
        best, furthest = args, broken
        for edited in chain(_repaired(rules[broken], args), _edits(parameters, args)):
            if not _holds(rules[broken], edited):
                continue
            if (reached := _first_broken(rules, edited)) == len(rules):
                return edited
            if reached > furthest:
                best, furthest = edited, reached
        if best is args:
            break
        args = best
    return None


def _holds(rule: Rule, args: Args) -> bool:
    with contextlib.suppress(*MALFORMED):
        return bool(rule.holds(args))
    return False


def _first_broken(rules: Sequence[Rule], args: Args) -> int:
    return next((at for at, rule in enumerate(rules) if not _holds(rule, args)), len(rules))


def _repaired(rule: Rule, args: Args) -> list[Args]:
    """The call after the rule's own repair, if it has one."""
    if repairs := getattr(rule, "repairs", None):
        with contextlib.suppress(*MALFORMED):
            return [args | repairs(args)]
    return []


def _edits(parameters: Sequence[Parameter], args: Args) -> Iterator[Args]:
    """Every call that is one edit away. The first argument sets the result, so it goes last."""
    tensors = [tensor for _, tensor in tensors_in(args)]
    options = [item for value in args.values() for item in _items(value) if type(item) is int]
    sizes = [size for tensor in tensors for size in tensor.shape]
    numbers = list(dict.fromkeys([1, 0, 2, *sizes, *options]))[:_MOST_NUMBERS]
    for parameter in reversed(parameters):
        for value in _other_values(args[parameter.name], tensors, numbers):
            yield args | {parameter.name: value}
        if parameter.type == "Tensor" and args[parameter.name] == ():
            yield args | {parameter.name: (_filled("float32", (1,), b""),)}
        if parameter.optional or not parameter.required:
            yield args | {parameter.name: None if parameter.required else parameter.default}
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
        yield map_tensors(args, partial(_in_float32, dtype))
    yield map_tensors(args, partial(_in_float32, None))


def _in_float32(dtype: str | None, label: str, tensor: Tensor) -> Tensor:
    """For tensors that must change their dtype together: those of `dtype`, or else all."""
    return _filled("float32", tensor.shape, b"") if dtype in (None, tensor.dtype) else tensor


def _items(value: object) -> tuple[object, ...]:
    return value if isinstance(value, tuple) else (value,)


def _other_values(
    value: object, tensors: Sequence[Tensor], numbers: Sequence[int]
) -> Iterator[object]:
    if isinstance(value, Tensor):
        yield from _other_tensors(value, tensors, numbers)
    elif isinstance(value, tuple):
        for at in reversed(range(len(value))):
            for item in _other_values(value[at], tensors, numbers):
                yield (*value[:at], item, *value[at + 1 :])
        yield from ((*value[:at], *value[at + 1 :]) for at in range(len(value)))
        yield from ((*value, number) for number in numbers[:2])
        for length in dict.fromkeys([1, 2, 3, 4, *(tensor.ndim for tensor in tensors)]):
            yield from ((1,) * length, (0,) * length, tuple(range(length)))
        yield from (tensor.shape for tensor in tensors)
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield from (*numbers, value - 1, value + 1, -value, -1)
    elif isinstance(value, float):
        yield from (1.0, 0.0, 0.5, -value)
    elif isinstance(value, str) and value in DTYPES:
        yield from _USUAL_DTYPES
    elif value is None:
        yield from (1, (1,), *tensors)


def _other_tensors(
    tensor: Tensor, tensors: Sequence[Tensor], numbers: Sequence[int]
) -> Iterator[Tensor]:
    for dtype in dict.fromkeys([*(each.dtype for each in tensors), *_USUAL_DTYPES]):
        if dtype != tensor.dtype:
            yield _filled(dtype, tensor.shape, b"")
    yield _filled(tensor.dtype, tensor.shape, b"")  # Zero is an index into anything.
    for shape in dict.fromkeys(_other_shapes(tensor.shape, tensors, numbers)):
        if min(shape, default=0) >= 0 and math.prod(shape) <= _MOST_ELEMENTS:
            yield _filled(tensor.dtype, shape, tensor.data)


def _other_shapes(
    shape: Shape, tensors: Sequence[Tensor], numbers: Sequence[int]
) -> Iterator[Shape]:
    yield from (each.shape for each in tensors)
    for at, size in enumerate(shape):
        before, after = shape[:at], shape[at + 1 :]
        yield from ((*before, *after), before, after)
        for other in (*numbers, size + 1, size - 1, size - 3):
            yield (*before, other, *after)
    for at in range(len(shape) + 1):
        yield from ((*shape[:at], size, *shape[at:]) for size in numbers)
    yield from ((*(1,) * more, *shape) for more in (2, 3, 4))


def _filled(dtype: str, shape: Shape, pattern: bytes) -> Tensor:
    """A tensor that repeats the pattern's bytes, or holds zeros if there are none."""
    spec = Spec.contiguous(dtype, shape)
    size = spec.numel * DTYPES[dtype].size
    return Tensor(spec, (pattern * -(-size // len(pattern)))[:size] if pattern else bytes(size))
