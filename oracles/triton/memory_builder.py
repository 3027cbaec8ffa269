"""Triton's loads, stores and atomics, through pointers, block pointers and descriptors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opwitness.model.dtypes import Array
from opwitness.oracles.triton import arithmetic
from opwitness.oracles.triton.accesses import Accesses
from opwitness.oracles.triton.arithmetic import Binary, unsigned
from opwitness.oracles.triton.builder import ValueBuilder
from opwitness.oracles.triton.values import Value, bits_of, source_of

_ATOMICS: dict[str, Binary] = {
    "ADD": np.add,
    "FADD": np.add,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "UMAX": unsigned(np.maximum),
    "UMIN": unsigned(np.minimum),
    "XCHG": lambda _, new: new,
}


def _swapped_if_equal(old: Array, expected: Array, new: Array) -> Array:
    return np.where(bits_of(old) == bits_of(expected), new, old)


class Window(NamedTuple):
    """A block of a strided tensor, as a block pointer or a descriptor gives it."""

    base: Value
    sizes: Sequence[Value]
    strides: Sequence[Value]
    offsets: Sequence[Value]
    shape: tuple[int, ...]
    padding: Any = None
    is_signed: bool = True

    def lanes(self, checked: Sequence[int]) -> tuple[Value, Value]:
        """Each element's pointer, and whether it is inside the tensor in the `checked` axes."""
        assert self.base.pointee
        ones = [1] * len(self.shape)
        addresses, inside = self.base.data.reshape(-1, *ones), np.ones((1, *ones), np.bool_)
        for axis, length in enumerate(self.shape):
            size, stride, offset = (
                each[axis].data.reshape(-1, *ones).astype(np.int64)
                for each in (self.sizes, self.strides, self.offsets)
            )
            index = offset + np.arange(length).reshape(-1, *ones[axis + 1 :])
            addresses = addresses + index * stride * self.base.pointee.dtype.itemsize
            if axis in checked:
                inside = inside & (index >= 0) & (index < size)
        source = source_of(self.base, *self.offsets)
        return Value(addresses, self.shape, source, self.base.pointee), Value(inside, self.shape)


class Builder(ValueBuilder):
    @property
    def _accesses(self) -> Accesses:
        return self.programs.accesses

    def create_load(self, pointer: Value, _cache: Any, _policy: Any, is_volatile: bool) -> Value:
        return self._accesses.load(pointer, None, None, is_volatile=is_volatile)

    def create_masked_load(
        self, pointer: Value, mask: Value, other: Value | None, *hints: Any
    ) -> Value:
        return self._accesses.load(pointer, mask, other, is_volatile=hints[-1])

    def create_store(self, pointer: Value, value: Value, *_: Any) -> None:
        self._accesses.store(pointer, None, value)

    def create_masked_store(self, pointer: Value, value: Value, mask: Value, *_: Any) -> None:
        self._accesses.store(pointer, mask, value)

    def create_atomic_rmw(
        self, operation: Any, pointer: Value, value: Value, mask: Value, *_: Any
    ) -> Value:
        return self._accesses.update(pointer, mask, _ATOMICS[operation.name], value)

    def create_atomic_cas(self, pointer: Value, expected: Value, value: Value, *_: Any) -> Value:
        return self._accesses.update(pointer, None, _swapped_if_equal, expected, value)

    def create_make_block_ptr(
        self,
        base: Value,
        sizes: Sequence[Value],
        strides: Sequence[Value],
        offsets: Sequence[Value],
        shape: Sequence[int],
        _order: Sequence[int],
    ) -> Window:
        return self._window(Window(base, sizes, strides, offsets, tuple(shape)))

    def create_make_tensor_descriptor(
        self,
        base: Value,
        sizes: Sequence[Value],
        strides: Sequence[Value],
        shape: Sequence[int],
        is_signed: bool,
        padding: Any,
    ) -> Window:
        return self._window(Window(base, sizes, strides, (), tuple(shape), padding, is_signed))

    def _window(self, window: Window) -> Window:
        for length in window.shape:
            self.programs.note_block(length)
        self.programs.make_room(int(np.prod(window.shape)))
        return window

    def create_advance(self, window: Window, steps: Sequence[Value]) -> Window:
        pairs = zip(window.offsets, steps, strict=True)
        add = arithmetic.wrapping(np.add)
        return window._replace(offsets=[self.binary_op(at, step, add) for at, step in pairs])

    def create_tensor_pointer_load(
        self, window: Window, checked: Sequence[int], padding: Any, *_: Any
    ) -> Value:
        pointer, mask = window.lanes(checked)
        assert pointer.pointee
        other = None
        if padding is not None and padding.name == "PAD_NAN":
            other = Value(np.full((1,) * mask.data.ndim, np.nan, pointer.pointee.dtype), mask.shape)
        return self._accesses.load(pointer, mask, other, is_volatile=False)

    def create_tensor_pointer_store(
        self, window: Window, value: Value, checked: Sequence[int], *_: Any
    ) -> None:
        self._accesses.store(*window.lanes(checked), value)

    def create_descriptor_load(self, window: Window, offsets: Sequence[Value], *_: Any) -> Value:
        placed, axes = window._replace(offsets=offsets), range(len(offsets))
        return self.create_tensor_pointer_load(placed, axes, window.padding)

    def create_descriptor_store(
        self, window: Window, value: Value, offsets: Sequence[Value]
    ) -> None:
        placed, axes = window._replace(offsets=offsets), range(len(offsets))
        self.create_tensor_pointer_store(placed, value, axes)

    def create_descriptor_reduce(
        self, kind: Any, window: Window, value: Value, offsets: Sequence[Value]
    ) -> None:
        pointer, mask = window._replace(offsets=offsets).lanes(range(len(offsets)))
        is_unsigned = kind.name in ("MAX", "MIN") and not window.is_signed
        self._accesses.update(pointer, mask, _ATOMICS["U" * is_unsigned + kind.name], value)
