"""Malformed calls: one argument of a seeded op's call is changed so that it may not fit the rest.

Such an op has no rules to break one at a time. It may refuse the call or answer it, but not crash.
"""

from collections.abc import Iterator

from opwitness.fuzz.generation.derived import DerivedCall
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.fitting import draw_args
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.illegal import with_element, with_shape
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.model.case import Args, Case, Plan, map_tensors, tensors_in
from opwitness.model.dtypes import INDEX_DTYPES
from opwitness.model.tensor import Tensor

_SHARE = 0.12
_FAR_INDEX = 1 << 28  # Far enough that a kernel which trusts it faults at once.


class Malformed(DerivedCall):
    name = "malformed"

    def draw(self, draw: Draw, op: Op) -> list[Case] | None:
        is_wanted = op.takes_malformed_calls and not draw.supported.is_trusting
        if not (is_wanted and draw.chance(_SHARE)):
            return None
        draw.n_payloads = 1
        if draw.chance(0.3):
            draw.emptiness = 5  # Kernels return early for empty tensors, before their own checks.
        (args,) = split_payloads(draw_args(draw, op), 1)
        if args.get("unsafe") is True:  # It switches off the checks that such a call tests.
            args = args | {"unsafe": False}
        return [Case(op.name, (_with_one_changed(draw, args),), Plan(malformed=True))]


def _with_one_changed(draw: Draw, args: Args) -> Args:
    labels = [label for label, _ in tensors_in(args)]
    integers = [name for name, value in args.items() if any(_other_integers(value))]
    if integers and (not labels or draw.chance(0.25)):
        name = draw.pick(integers)
        return args | {name: draw.pick([each for (each,) in _other_integers(args[name])])}
    chosen = draw.pick(labels) if labels else None
    return map_tensors(args, lambda label, t: _changed(draw, t) if label == chosen else t)


def _other_integers(value: object) -> Iterator[tuple[object]]:
    if type(value) is int:
        yield from ((each,) for each in (0, -1, value + 1, value + 7))
    elif type(value) is tuple and value and all(type(each) is int for each in value):
        yield from ((value[:-1],), ((),), ((*value, 1),))
        for at, item in enumerate(value):
            yield from (((*value[:at], new, *value[at + 1 :]),) for (new,) in _other_integers(item))


def _changed(draw: Draw, tensor: Tensor) -> Tensor:
    if tensor.dtype in INDEX_DTYPES and tensor.numel and draw.chance(0.3):
        position = draw.integer(0, tensor.numel - 1)
        return with_element(tensor.contiguous(), position, draw.pick((_FAR_INDEX, -_FAR_INDEX)))
    shape = tensor.shape
    shapes = [(0,), (), shape[1:], shape[:-1], (2, *shape), (*shape, 2), (*shape, 0)]
    for dim, size in enumerate(shape):
        shapes += [(*shape[:dim], new, *shape[dim + 1 :]) for new in (0, 1, size // 2, size + 1)]
    return with_shape(tensor, draw.pick([each for each in shapes if each != shape]))


DERIVED_CALL = Malformed()
