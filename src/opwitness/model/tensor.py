"""A tensor as plain data: where its elements lie, and their bytes."""

import math
from collections.abc import Sequence
from functools import lru_cache

import msgspec
import numpy as np

from opwitness.model.dtypes import COMPLEX_PARTS, DTYPES, Array, cast
from opwitness.model.limits import MAX_ELEMENTS, TAIL_ELEMENTS

Shape = tuple[int, ...]

RESERVED_MAPPING = 0x4021  # MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, for a far storage.
ZERO_MAPPING = 0x4022  # MAP_PRIVATE in place of that, so that reading takes no memory.
_WIDEST = {"bool": "int64", "int": "int64", "float": "float64", "complex": "complex128"}


def dense_strides(shape: Sequence[int], order: Sequence[int] | None = None) -> Shape:
    """Strides without gaps. `order` lists the dimensions from outermost to innermost."""
    return _dense_strides(tuple(shape), None if order is None else tuple(order))


@lru_cache(maxsize=512)
def _dense_strides(shape: Shape, order: Shape | None) -> Shape:
    strides = [0] * len(shape)
    step = 1
    for dim in reversed(range(len(shape)) if order is None else order):
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


class Spec(msgspec.Struct, frozen=True, gc=False):
    """Everything about a tensor but its values. Strides and offset count elements."""

    dtype: str
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def contiguous(cls, dtype: str, shape: Sequence[int]) -> "Spec":
        return cls(dtype, tuple(shape), dense_strides(shape))

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> int:
        """How many elements the storage must hold."""
        if 0 in self.shape:
            return self.offset
        reach = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + reach + 1

    @property
    def room(self) -> int:
        """How many elements torch's storage is given: enough to read the tensor as contiguous.

        Code that does so to an expanded tensor then finds the same values in every process.
        """
        return max(self.span, self.offset + self.numel)

    @property
    def is_far(self) -> bool:
        """Whether its storage is too large to fill, so that only its elements' pages exist."""
        return not self.is_plain and max((self.span, *self.strides)) > MAX_ELEMENTS

    @property
    def is_tail_only(self) -> bool:
        """Whether it is too large to send whole. All but its last elements are then zeros."""
        return math.prod(self.shape) > MAX_ELEMENTS

    @property
    def held(self) -> int:
        """How many elements are passed to and from a kernel: all, or only the tail."""
        return TAIL_ELEMENTS if self.is_tail_only else self.numel

    @property
    def dim_order(self) -> Shape:
        return tuple(sorted(range(len(self.shape)), key=lambda dim: -self.strides[dim]))

    @property
    def is_plain(self) -> bool:
        """Exactly what `torch.empty(shape)` gives."""
        return self.offset == 0 and self.strides == dense_strides(self.shape)

    @property
    def is_channels_last(self) -> bool:
        """Where sizes of 1 let contiguous strides fit too, those that are written decide."""
        last = channels_last_spec(self.dtype, self.shape)
        plain = Spec.contiguous(self.dtype, self.shape)
        if last is None or self.strides == plain.strides:
            return False
        return self.strides == last.strides or (
            self.same_strides(last) and not self.same_strides(plain)
        )

    @property
    def is_dense(self) -> bool:
        """Whether the elements fill a stretch of storage, in whatever order."""
        return self.span - self.offset == self.numel and not self.may_overlap

    @property
    def may_overlap(self) -> bool:
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return 0 not in self.shape
            reach += max(size - 1, 0) * stride
        return False

    def same_strides(self, other: "Spec") -> bool:
        """Whether the strides agree, apart from those that address nothing."""
        return 0 in self.shape or all(
            size == 1 or mine == theirs
            for size, mine, theirs in zip(self.shape, self.strides, other.strides, strict=True)
        )


def channels_last(rank: int) -> Shape:
    return (0, *range(2, rank), 1)


def channels_last_spec(dtype: str, shape: Shape) -> Spec | None:
    """The channels-last layout; `None` for a rank that has no such memory format."""
    rank = len(shape)
    return Spec(dtype, shape, dense_strides(shape, channels_last(rank))) if rank in (4, 5) else None


@lru_cache(maxsize=32)
def positions(spec: Spec) -> Array:
    """The place in storage of each element, in logical row-major order."""
    if spec.numel == 0:
        return np.empty(0, np.intp)
    places = np.array([spec.offset], np.intp)
    for size, stride in zip(spec.shape, spec.strides, strict=True):
        places = np.add.outer(places, np.arange(size) * stride).ravel()
    return places


def unify_overlaps(spec: Spec, flat: Array) -> Array:
    """Give elements that share a place the value of the first. The last axis is the elements."""
    if spec.is_plain or not spec.may_overlap:
        return flat
    _, first, inverse = np.unique(positions(spec), return_index=True, return_inverse=True)
    return flat[..., first[inverse]]


@lru_cache(maxsize=64)
def _blank_storage(spec: Spec, gap_byte: int | None) -> Array | None:
    if spec.is_plain:
        return None
    bits = DTYPES[spec.dtype].bits
    if gap_byte is not None:
        return np.full(spec.room * bits.itemsize, gap_byte, np.uint8).view(bits)
    # Integer gaps hold 0, a valid index: code that ignores strides then gives a wrong value, where
    # a wild one would only be refused.
    gap = np.nan if DTYPES[spec.dtype].kind in ("float", "complex") else 0
    return cast(np.full(spec.room, gap), spec.dtype).view(bits)


class Tensor(msgspec.Struct, frozen=True, gc=False):
    """A tensor. `data` holds its elements in logical row-major order, whatever the strides."""

    spec: Spec
    data: bytes

    @classmethod
    def of(cls, values: object, dtype: str) -> "Tensor":
        """A contiguous tensor of anything that numpy reads as an array."""
        array = cast(np.asarray(values), dtype)
        return cls(Spec.contiguous(dtype, array.shape), array.tobytes())

    @classmethod
    def laid_out(cls, spec: Spec, values: Array) -> "Tensor":
        return cls(spec, unify_overlaps(spec, cast(values, spec.dtype).ravel()).tobytes())

    @property
    def dtype(self) -> str:
        return self.spec.dtype

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def numel(self) -> int:
        return self.spec.numel

    @property
    def flat(self) -> Array:
        return np.frombuffer(self.data, DTYPES[self.spec.dtype].numpy)

    @property
    def array(self) -> Array:
        return self.flat.reshape(self.spec.shape)

    @property
    def bits(self) -> Array:
        return np.frombuffer(self.data, DTYPES[self.spec.dtype].bits)

    def element_at(self, position: int) -> tuple[int, ...]:
        """The index of the element at this position in row-major order."""
        return tuple(int(index) for index in np.unravel_index(position, self.shape))

    def numbers(self) -> Array:
        """The flat values in the widest dtype of their kind, which holds them exactly."""
        return cast(self.flat, _WIDEST[DTYPES[self.spec.dtype].kind])

    @property
    def values(self) -> Array:
        """`numbers`, in the tensor's shape."""
        return self.numbers().reshape(self.spec.shape)

    @property
    def parts(self) -> "Tensor":
        """A complex tensor as pairs of floats along a last dimension; any other as it is."""
        if self.spec.dtype not in COMPLEX_PARTS:
            return self
        return Tensor(Spec.contiguous(COMPLEX_PARTS[self.dtype], (*self.shape, 2)), self.data)

    def with_parts(self, values: Array) -> "Tensor":
        if self.dtype in COMPLEX_PARTS:
            values = cast(values, COMPLEX_PARTS[self.dtype]).view(DTYPES[self.dtype].numpy)
        return Tensor.laid_out(self.spec, values)

    def storage(self, gap_byte: int | None = None) -> bytes:
        """The memory that a tensor with this layout views. Gaps hold `gap_byte`, or NaN or 0."""
        blank = _blank_storage(self.spec, gap_byte)
        if blank is None:
            return self.data
        storage = blank.copy()
        storage[positions(self.spec)] = self.bits
        return storage.tobytes()

    def contiguous(self) -> "Tensor":
        return Tensor(Spec.contiguous(self.dtype, self.shape), self.data)

    def sliced(self) -> "Tensor":
        """The same values in every second place, which keeps code off its vector loops."""
        strides = tuple(2 * stride for stride in dense_strides(self.shape))
        return Tensor(Spec(self.dtype, self.shape, strides), self.data)

    def astype(self, dtype: str) -> "Tensor":
        spec = msgspec.structs.replace(self.spec, dtype=dtype)
        return Tensor(spec, cast(self.numbers(), dtype).tobytes())


def last_part(tensor: Tensor, like: Spec) -> Tensor:
    return Tensor(like, tensor.data[len(tensor.data) - like.numel * DTYPES[like.dtype].size :])


def tail_of(tensor: Tensor) -> Tensor:
    """The elements that it holds, from the first that is not zero."""
    count = -(-len(tensor.data.lstrip(b"\0")) // DTYPES[tensor.dtype].size)
    return last_part(tensor, Spec.contiguous(tensor.dtype, (count or 1,)))
