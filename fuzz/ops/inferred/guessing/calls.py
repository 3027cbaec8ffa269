"""Makes a call of a sketch."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.payloads import below
from opwitness.fuzz.generation.strategies.tensors import Payloads, items_of, shapes, tensors
from opwitness.fuzz.ops.inferred.contents import regions
from opwitness.fuzz.ops.inferred.guessing import names
from opwitness.fuzz.ops.inferred.guessing.choices import (
    DTYPE,
    RANK,
    SHARED,
    TIE,
    Dims,
    Sketch,
    block_option,
    leading_tensor,
)
from opwitness.fuzz.ops.inferred.roles import Role, kind_by_name, values_for
from opwitness.model.case import Args
from opwitness.model.dtypes import INDEX_DTYPES, Array, is_float
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Shape

# Any integer option may be a size or a number of repeats, and so multiply the result's elements.
_LARGEST_RESULT = 1 << 22
_LONGEST_MULTIPLE = 256
# The size "ample" is that of the largest other tensor, and at least what a byte can index.
LEAST_AMPLE = 256


class Sizes(NamedTuple):
    """The leading tensor's shape before its tie is applied, and one size that is unrelated."""

    shape: Shape
    other: int


def drawn_call(schema: Schema, sketch: Sketch, draw: Draw) -> Args:
    """A call in any layouts and with any values, but for those that a tensor's name rules out."""
    rank = sketch[RANK]
    shape = shapes(draw, rank, most=400) if rank else ()
    if any(_points_into_another(name) for name in schema.names if name != leading_tensor(schema)):
        shape = tuple(max(size, 1) for size in shape)
    sizes = Sizes(shape, draw.size(empty=0.02, wide=0.03))
    return call_of(schema, sketch, sizes, partial(_drawn_tensor, draw, schema))


def _points_into_another(name: str) -> bool:
    return kind_by_name(name) == "indices" or names.content_of(name) == "regions"


def call_of(
    schema: Schema,
    sketch: Sketch,
    sizes: Sizes,
    make: Callable[[Parameter, str, Shape, Shape], object],
) -> Args:
    """`make` gives a tensor from its parameter, dtype and shape, and the leading tensor's shape."""
    words = _Words(schema, sketch, sizes)
    given = [p for p in schema.parameters if p.type == "Tensor" and sketch[p.name] is not None]
    args: Args = dict.fromkeys(schema.names)
    elements = 0
    for parameter in given:
        name, count = parameter.name, sketch.get(f"{parameter.name}.count", 1)
        shape, dtype = words.resolved(sketch[name]), _dtype_in(sketch, name)
        made = tuple(make(parameter, dtype, shape, words.shape) for _ in range(count))
        args[name] = made if parameter.is_list else made[0]
        elements += count * math.prod(shape)
    room = _LARGEST_RESULT // max(elements, 1)
    for parameter in schema.parameters:
        if parameter.type != "Tensor":
            args[parameter.name], room = _option(parameter, sketch[parameter.name], words, room)
    return args


def _dtype_in(sketch: Sketch, name: str) -> str:
    dtype: str = sketch.get(f"{name}{DTYPE}", SHARED)
    return sketch[DTYPE] if dtype == SHARED else dtype


def rank_of(dims: Dims, leading_rank: int) -> int:
    spliced: dict[int | str, int] = {"shape": leading_rank, "leading": max(leading_rank - 1, 0)}
    return sum(spliced.get(dim, 1) for dim in dims)


class _Words:
    """The sizes that the words of a sketch stand for."""

    def __init__(self, schema: Schema, sketch: Sketch, sizes: Sizes) -> None:
        block = max(sketch.get(block_option(schema) or "") or 1, 1)
        lists = [sketch[p.name] for p in schema.parameters if p.type in ("Tensor", "int", "SymInt")]
        shape = self.shape = _tied(sizes.shape, sketch, block, any(map(_has_half, lists)))
        first, last, count = (*shape, 1)[0], (1, *shape)[-1], math.prod(shape)
        self._sizes = {
            "first": first,
            "second": (*shape, 1, 1)[1],
            "last": last,
            "half": last // 2,
            "twice": last * 2,
            "rows": math.prod(shape[:-1]),
            "all": count,
            "blocks": -(-count // block),
            "other": sizes.other,
            "ends": sizes.other + 1,
            "ample": 1,
            "ampler": 1,
        }
        counts = (math.prod(self.resolved(each)) for each in lists if type(each) is tuple)
        ample = max(LEAST_AMPLE, count, *counts)
        self._sizes |= {"ample": ample, "ampler": 2 * ample}

    def resolved(self, dims: Dims) -> Shape:
        sizes: list[int] = []
        for dim in dims:
            if dim in ("shape", "leading"):
                sizes += self.shape if dim == "shape" else self.shape[:-1]
            else:
                sizes.append(self._sizes[dim] if isinstance(dim, str) else dim)
        return tuple(sizes)


def _has_half(dims: object) -> bool:
    return "half" in items_of(dims)


def _tied(shape: Shape, sketch: Sketch, block: int, is_halved: bool) -> Shape:
    sizes, tie = list(shape), sketch[TIE]
    if tie and -len(sizes) <= tie.dim < len(sizes):
        size = {"block": block, "square": (*shape, *shape)[-2]}.get(tie.size, tie.size)
        most = max(_LONGEST_MULTIPLE // max(size, 1), 2)
        sizes[tie.dim] = size * min(sizes[tie.dim], most) if tie.is_multiple else size
    if is_halved and sizes:
        sizes[-1] += sizes[-1] % 2
    return tuple(sizes)


def _option(parameter: Parameter, value: Any, words: _Words, room: int) -> tuple[object, int]:
    """An option's value, and the room that it leaves for the others."""
    purpose = names.purpose_of(parameter.name)
    if parameter.type not in ("int", "SymInt") or value is None or purpose == "block":
        return value, room
    numbers = []
    for number in words.resolved(tuple(items_of(value))):
        if purpose == "axis":
            number = min(number, max(len(words.shape) - 1, 0))
        numbers.append(number if number <= room else 1)
        room //= max(numbers[-1], 1)
    return tuple(numbers) if parameter.is_list else numbers[0], room


def _drawn_tensor(
    draw: Draw, schema: Schema, parameter: Parameter, dtype: str, shape: Shape, leading: Shape
) -> Payloads:
    values = meaningful_values(draw, schema, parameter.name, dtype, shape, leading)
    # Expanded, the elements of offsets or of a table would all be equal.
    is_ordered = values is not None and kind_by_name(parameter.name) != "indices"
    if values is None and dtype in INDEX_DTYPES and schema.parameters[1:]:
        # An integer tensor beside others may index them, and few kernels survive a bad index.
        values = below(draw.rng, (draw.n_payloads, math.prod(shape)), min(leading, default=1))
    return tensors(draw, dtype, shape, values, writable=parameter.written or is_ordered)


def meaningful_values(
    draw: Draw, schema: Schema, name: str, dtype: str, shape: Shape, leading: Shape
) -> Array | None:
    """A row for each payload, of what the tensor's name calls for; `None` if any will do."""
    count, rows = math.prod(shape), (*leading, 1)[0]
    kind, content = kind_by_name(name), names.content_of(name)
    if kind and dtype in INDEX_DTYPES:
        has_axis = any(names.purpose_of(each) == "axis" for each in schema.names)
        may_be_any = kind == "indices" and (has_axis or "target" in name or "label" in name)
        size = min(leading, default=1) if may_be_any else rows
        return values_for(draw, Role(kind, (size,)), count, {})
    if content == "levels" and is_float(dtype):
        return np.tile(np.linspace(-1, 1, count), (draw.n_payloads, 1))
    if content == "regions" and shape[-1:] in ((4,), (5,)):
        return regions(draw, count // shape[-1], shape[-1], rows, extent=8)
    return None
