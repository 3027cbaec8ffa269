"""Tensors with one structure and several payloads."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.strategies.layouts import layouts
from opwitness.fuzz.generation.strategies.payloads import payloads
from opwitness.model.case import Args
from opwitness.model.dtypes import FLOATS, Array, cast
from opwitness.model.tensor import Shape, Spec, Tensor, dense_strides, unify_overlaps

_EXTREME_SHARE = 1 / 8


class Payloads(NamedTuple):
    spec: Spec
    values: Array  # One row per payload.


def tensors(
    draw: Draw,
    dtype: str,
    shape: Sequence[int],
    values: Array | None = None,
    *,
    writable: bool = False,
) -> Payloads:
    """A tensor in any layout. Its payloads are the rows of `values`, or else are drawn too."""
    spec = layouts(draw, dtype, shape, writable=writable)
    rows = payloads(draw, dtype, *shape) if values is None else cast(values, dtype)
    return Payloads(spec, unify_overlaps(spec, rows))


def dense_tensors(draw: Draw, dtype: str, shape: Sequence[int]) -> Payloads:
    """A tensor whose elements fill its storage from the offset on, in any order."""
    spec, values = tensors(draw, dtype, shape, writable=True)
    strides = dense_strides(shape, spec.dim_order)
    return Payloads(Spec(dtype, spec.shape, strides, spec.offset), values)


def made_contiguous(given: Payloads) -> Payloads:
    return Payloads(Spec.contiguous(given.spec.dtype, given.spec.shape), given.values)


def mostly_moderate(
    draw: Draw, args: Args, most: float, least: float = 0.0, *, keeps_nan: bool = True
) -> Args:
    """In most structures, replace magnitudes above `most` or below `least` with ordinary ones.

    It is for an op that has no single right result for such values, which could not be judged.
    """
    if draw.chance(_EXTREME_SHARE):
        return args

    def moderate(given: Payloads) -> Payloads:
        values = cast(given.values, "float64")
        sizes = np.abs(values)
        is_extreme = (sizes > most) | ((sizes < least) & (sizes > 0))
        if not keeps_nan:
            is_extreme |= np.isnan(sizes)
        if not is_extreme.any():
            return given
        # A function of the value alone, so that elements which share a place stay equal.
        ordinary = 4 * np.frexp(np.nan_to_num(values, nan=1))[0]
        return Payloads(given.spec, cast(np.where(is_extreme, ordinary, values), given.spec.dtype))

    return {
        name: moderate(value) if type(value) is Payloads and value.spec.dtype in FLOATS else value
        for name, value in args.items()
    }


def output_masks(draw: Draw, count: int) -> tuple[bool, ...]:
    """Which gradients a backward op is asked for. Few calls leave out the input's."""
    return tuple(not draw.chance(0.3 if at else 0.1) for at in range(count))


def shapes(draw: Draw, rank: int, *, most: int = 2000, long: float = 0.0) -> Shape:
    """A shape of about `most` elements at most, unless one dimension is drawn long."""
    shape = [draw.size(empty=0.06 / rank, wide=0.15 / rank, long=long / rank) for _ in range(rank)]
    for dim in sorted(range(rank), key=shape.__getitem__)[-2::-1]:
        if math.prod(filter(None, shape)) > most and not draw.keeps_sizes:
            shape[dim] = min(shape[dim], 2)
    return tuple(shape)


def elements_in(args: Args) -> int:
    values = [item for value in args.values() for item in items_of(value)]
    return sum(value.spec.numel for value in values if type(value) is Payloads)


def items_of(value: object) -> Sequence[Any]:
    """The items of a list argument, or else the one value."""
    return value if type(value) is tuple else (value,)


def split_payloads(args: Args, n_payloads: int) -> list[Args]:
    """A concrete call for each of the first `n_payloads` payloads, or all if they are fewer."""
    given = (item for value in args.values() for item in items_of(value))
    n_payloads = min([n_payloads, *(len(each.values) for each in given if type(each) is Payloads)])
    calls = [dict(args) for _ in range(n_payloads)]
    for name, value in args.items():
        if type(value) is Payloads:
            spec, data = value.spec, value.values[:n_payloads].tobytes()
            size = len(data) // n_payloads
            for at, call in enumerate(calls):
                call[name] = Tensor(spec, data[at * size : (at + 1) * size])
        elif type(value) is tuple and Payloads in map(type, value):
            for at, call in enumerate(calls):
                call[name] = _payload(value, at)
    return calls


def _payload(value: Any, at: int) -> Any:
    if type(value) is Payloads:
        return Tensor(value.spec, value.values[at].tobytes())
    return tuple([_payload(item, at) for item in value]) if type(value) is tuple else value
