"""The memory that a launch may use: each argument's storage, less the gaps in a caller's tensor."""

import ctypes
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from opwitness.model.dtypes import Array

_WRAP = 1 << 32


class Buffer:
    """A storage. A library may launch on any view of its own, so it has gaps only if `given`."""

    def __init__(self, tensor: torch.Tensor, given: Sequence[tuple[str, torch.Tensor]]) -> None:
        self._storage = storage = tensor.untyped_storage()
        self.start, self.size = storage.data_ptr(), storage.nbytes()
        self.given = [(name, each) for name, each in given if each.untyped_storage() is storage]
        self._arrays: dict[np.dtype[Any], Array] = {}

    def array(self, dtype: np.dtype[Any]) -> Array:
        if dtype not in self._arrays:
            size = self.size - self.size % dtype.itemsize
            memory: Any = (ctypes.c_char * size).from_address(self.start) if size else bytearray()
            self._arrays[dtype] = np.frombuffer(memory, np.uint8).view(dtype)
        return self._arrays[dtype]

    def strays(self, offsets: Array, size: int) -> Array | None:
        """Which accesses of `size` bytes, at these byte offsets, are outside. `None` if none."""
        least, most = self._extent
        if offsets.min() < least or offsets.max() + size > most:
            return np.asarray((offsets < least) | (offsets + size > most))
        if self._elements is None:
            return None
        unit, elements = self._elements
        is_stray = np.zeros(len(offsets), np.bool_)
        for part in range(0, size, unit):
            wanted = (offsets + part) // unit
            is_stray |= elements.take(elements.searchsorted(wanted), mode="clip") != wanted
        return is_stray if is_stray.any() else None

    def where(self, offset: int) -> str:
        """How a stray access lies to the tensor."""
        start, end = self._extent
        if start <= offset < end:
            return "in a gap of"
        return "before the start of" if offset < start else "past the end of"

    @cached_property
    def _extent(self) -> tuple[int, int]:
        """In bytes: where the caller's tensors start and end, or else the storage."""
        if not self.given:
            return 0, self.size
        spans = [_span(each) for _, each in self.given if each.numel()] or [(0, 0)]
        return min(start for start, _ in spans), min(max(end for _, end in spans), self.size)

    @cached_property
    def _elements(self) -> tuple[int, Array] | None:
        """The size and the sorted positions of the caller's elements, if they have gaps."""
        tensors = [each for _, each in self.given if each.numel()]
        if not tensors or any(_fills(each, self._extent) for each in tensors):
            return None
        unit = min(each.element_size() for each in tensors)
        return unit, np.unique(np.concatenate([_positions(each, unit) for each in tensors]))


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    start, size = int(tensor.storage_offset()), tensor.element_size()
    return start * size, (start + last + 1) * size


def _fills(tensor: torch.Tensor, extent: tuple[int, int]) -> bool:
    reach = 1
    for step, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and step > reach:
            return False
        reach += (size - 1) * step
    return _span(tensor) == extent


def _positions(tensor: torch.Tensor, unit: int) -> Array:
    parts = tensor.element_size() // unit
    positions = int(tensor.storage_offset()) * parts + np.arange(parts)
    for size, step in zip(tensor.shape, tensor.stride(), strict=True):
        if step:
            positions = np.add.outer(np.arange(size) * step * parts, positions).reshape(-1)
    return positions


class Argument(NamedTuple):
    """A pointer that a kernel was launched with."""

    name: str
    tensor: torch.Tensor
    buffer: Buffer
    address: int  # A library's wrapper may have another than the tensor.

    def index_of(self, offset: int) -> int:
        """Counted from the pointer, for an offset in bytes from the start of the storage."""
        return (self.buffer.start + offset - self.address) // self.tensor.element_size()

    def has_wrapped(self, offset: int) -> bool:
        """Whether an offset is negative, and would be inside had it not been cut to 32 bits."""
        size = self.tensor.element_size()
        if self.index_of(offset) >= 0 or self.buffer.size < size * _WRAP // 2:
            return False
        turns = np.arange(1, self.buffer.size // (size * _WRAP) + 2)
        strays = self.buffer.strays(offset + turns * size * _WRAP, size)
        return strays is None or not strays.all()

    def describe(self) -> str:
        """The tensor that bounds it, as in "`x`, of shape [2, 3] and strides [6, 2]"."""
        name, tensor = self.buffer.given[0] if self.buffer.given else ("", self.tensor)
        strides = "" if tensor.is_contiguous() else f" and strides {[*tensor.stride()]}"
        return f"{f'{name}, of' if name else 'a tensor of'} shape {[*tensor.shape]}{strides}"
