"""`cat` and `stack`."""

import math
from collections.abc import Sequence
from functools import partial

from opwitness.fuzz.generation.op import mixed_dtypes_among
from opwitness.fuzz.generation.strategies import dims, operands
from opwitness.fuzz.generation.strategies.illegal import rule, setting, with_other_size, with_shape
from opwitness.fuzz.generation.strategies.tensors import tensors
from opwitness.fuzz.ops.record import aten
from opwitness.fuzz.ops.types import Args, Draw, Shape, Spec

_MOST_TENSORS = 140


def _calls(stacks: bool, draw: Draw) -> Args:
    count = min(draw.size(usual=4, empty=0, wide=0.02), _MOST_TENSORS)
    dtypes = operands.mixed_dtypes(draw, operands.ANY, count)
    shape = operands.any_shapes(draw, 0 if stacks else 1, most=200)
    if count > 4:
        shape = tuple(min(size, 2) for size in shape)
    dim = dims.one(draw, len(shape) + stacks)

    def part() -> Shape:
        if draw.chance(0.03):
            return (0,)
        is_small = math.prod(shape) < 200 and count <= 4
        return dims.resized(shape, dim, draw.size(empty=0.1, wide=0.1 if is_small else 0))

    shapes = [shape] + [shape if stacks else part() for _ in dtypes[1:]]
    return {"tensors": tuple(map(partial(tensors, draw), dtypes, shapes)), "dim": dim}


def _joined_shapes(args: Args) -> list[Shape]:
    """`cat` ignores tensors of shape [0], whatever the rank of the others."""
    shapes = [tensor.shape for tensor in args["tensors"]]
    return [shape for shape in shapes if shape != (0,)] or shapes


def _other_sizes_match(args: Args) -> bool:
    return len({dims.resized(shape, args["dim"], 0) for shape in _joined_shapes(args)}) <= 1


def _misshape_last(draw: Draw, args: Args) -> Args:
    *others, last = args["tensors"]
    if not last.ndim:
        return {"tensors": (*others, with_shape(last, (1,)))}
    return {"tensors": (*others, with_other_size(draw, last, draw.integer(0, last.ndim - 1)))}


def _plan_cat(args: Args) -> Sequence[Spec]:
    if not args["tensors"]:
        return (Spec.contiguous("float32", (0,)),)
    shapes = _joined_shapes(args)
    length = sum(shape[dims.wrap(args["dim"], len(shape))] for shape in shapes if shape)
    dtype = operands.promote(*(tensor.dtype for tensor in args["tensors"]))
    return (Spec.contiguous(dtype, dims.resized(shapes[0], args["dim"], length)),)


_MIXED = (mixed_dtypes_among("tensors"),)
_SOME_TENSOR = rule("some-tensor", lambda args: args["tensors"], setting(tensors=()))

OPS = (
    aten(
        "cat",
        "movement",
        partial(_calls, False),
        (
            _SOME_TENSOR,
            rule(
                "no-scalars",
                lambda args: all(tensor.ndim for tensor in args["tensors"]),
                lambda draw, args: {"tensors": (with_shape(args["tensors"][0], ()),), "dim": 0},
            ),
            dims.in_range(rank=lambda args: len(_joined_shapes(args)[0])),
            rule("other-sizes-match", _other_sizes_match, _misshape_last),
        ),
        traits=_MIXED,
        plan_illegal=_plan_cat,
    ),
    aten(
        "stack",
        "movement",
        partial(_calls, True),
        (
            _SOME_TENSOR,
            dims.in_range(rank=lambda args: args["tensors"][0].ndim + 1),
            rule(
                "shapes-match", lambda a: len({t.shape for t in a["tensors"]}) <= 1, _misshape_last
            ),
        ),
        traits=_MIXED,
    ),
)
