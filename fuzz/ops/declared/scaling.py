"""Scales down an example that is too large to run many times."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from opwitness.fuzz.ops.inferred.sizes import smaller_sizes
from opwitness.oracles.pytorch.nested import mapped, tensors_of

LARGEST_EXAMPLE = 1 << 20  # In elements.
_LARGEST_SCALED = 1 << 23

Resizing = Mapping[int, int]  # A new value for each of some sizes.


def resizings(values: object, also: Sequence[int] = ()) -> Iterator[Resizing]:
    """The ways to scale down these tensors and sizes, best first. A small call stays as it is."""
    shapes = [tuple(each.shape) for each in tensors_of(values)]
    elements = sum(each.numel() for each in tensors_of(values))
    if elements > LARGEST_EXAMPLE or also:
        yield from smaller_sizes([*shapes, *zip(also)], _LARGEST_SCALED)
    if elements <= _LARGEST_SCALED:
        yield {}


def with_sizes(value: Any, resizing: Resizing) -> Any:
    """The value, with each integer in it that is one of those sizes replaced."""
    return mapped(value, lambda each: resizing.get(each, each) if type(each) is int else each)


def cut_down(values: Any, resizing: Resizing) -> Any:
    """A corner of each tensor. Integers shrink with the least size that they could point into."""

    def cut(value: object) -> object:
        if not isinstance(value, torch.Tensor):
            return value
        corner = value[tuple(slice(resizing.get(size, size)) for size in value.shape)]
        if value.dtype in (torch.int32, torch.int64) and corner.numel() and value.min() >= 0:
            largest = int(value.max())
            old = min((size for size in resizing if size >= largest > resizing[size]), default=0)
            if old and value.ndim == 1 and largest == old == value[-1]:  # Offsets keep their end.
                corner = torch.cat([corner[:-1], value[-1:]])
            corner = (corner.long() * resizing[old] // old).to(value.dtype) if old else corner
        return corner.contiguous() if resizing else value

    return mapped(with_sizes(values, resizing), cut)
