"""Tensors with one structure and several payloads."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opwitness.fuzz.draw import Draw
from opwitness.fuzz.strategies.layouts import layouts
from opwitness.fuzz.strategies.payloads import payloads
from opwitness.model.case import Args
from opwitness.model.dtypes import FLOATS, Array, cast
from opwitness.model.tensor import Shape, Spec, Tensor, dense_strides, unify_overlaps

_EXTREME_SHARE = 1 / 8


class Lanes(NamedTuple):
    spec: Spec
    values: Array  # One row per lane.


def tensors(
    draw: Draw,
    dtype: str,
    shape: Sequence[int],
    values: Array | None = None,
    *,
    writable: bool = False,
) -> Lanes:
    """A tensor in any layout. Unless `values` has a row for each lane, they are drawn too."""
    spec = layouts(draw, dtype, shape, writable=writable)
    rows = payloads(draw, dtype, spec.numel) if values is None else cast(values, dtype)
    return Lanes(spec, unify_overlaps(spec, rows))


def dense_tensors(draw: Draw, dtype: str, shape: Sequence[int]) -> Lanes:
    """A tensor whose elements fill its storage from the offset on, in any order."""
    spec, values = tensors(draw, dtype, shape, writable=True)
    return Lanes(Spec(dtype, spec.shape, dense_strides(shape, spec.dim_order), spec.offset), values)


def mostly_moderate(
    draw: Draw, args: Args, most: float, least: float = 0.0, *, keeps_nan: bool = True
) -> Args:
    """For an op whose result has no one right value with magnitudes beyond these.

    Most structures get ordinary values in their place, and can then be judged.
    """
    if draw.chance(_EXTREME_SHARE):
        return args

    def moderate(given: Lanes) -> Lanes:
        values = cast(given.values, "float64")
        sizes = np.abs(values)
        is_extreme = (sizes > most) | ((sizes < least) & (sizes > 0))
        if not keeps_nan:
            is_extreme |= np.isnan(sizes)
        # A function of the value alone, so that elements which share a place stay equal.
        ordinary = 4 * np.frexp(np.nan_to_num(values, nan=1))[0]
        return Lanes(given.spec, cast(np.where(is_extreme, ordinary, values), given.spec.dtype))

    return {
        name: moderate(value) if type(value) is Lanes and value.spec.dtype in FLOATS else value
        for name, value in args.items()
    }


def output_masks(draw: Draw, count: int) -> tuple[bool, ...]:
    """Which gradients a backward op is asked for. Few calls leave out the input's."""
    return tuple(not draw.chance(0.3 if at else 0.1) for at in range(count))


def shapes(draw: Draw, rank: int, *, most: int = 2000, long: float = 0.0) -> Shape:
    """A shape of about `most` elements at most, unless one dimension is drawn long."""
    shape = [draw.size(empty=0.06 / rank, wide=0.15 / rank, long=long / rank) for _ in range(rank)]
    for dim in sorted(range(rank), key=shape.__getitem__)[-2::-1]:
        if math.prod(shape) > most and not draw.is_large:
            shape[dim] = min(shape[dim], 2)
    return tuple(shape)


def elements_in(args: Args) -> int:
    values = [item for value in args.values() for item in _items(value)]
    return sum(value.spec.numel for value in values if type(value) is Lanes)


def _items(value: object) -> Sequence[Any]:
    return value if type(value) is tuple else (value,)


def split_lanes(args: Args, lanes: int) -> list[Args]:
    """A concrete call for each of the first `lanes` lanes."""
    calls = [dict(args) for _ in range(lanes)]
    for name, value in args.items():
        if type(value) is Lanes:
            spec, data = value.spec, value.values[:lanes].tobytes()
            size = len(data) // lanes
            for lane, call in enumerate(calls):
                call[name] = Tensor(spec, data[lane * size : (lane + 1) * size])
        elif type(value) is tuple and Lanes in map(type, value):
            for lane, call in enumerate(calls):
                call[name] = _lane(value, lane)
    return calls


def _lane(value: Any, lane: int) -> Any:
    if type(value) is Lanes:
        return Tensor(value.spec, value.values[lane].tobytes())
    return tuple([_lane(item, lane) for item in value]) if type(value) is tuple else value
