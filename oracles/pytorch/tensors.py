"""Converts our plain tensors to torch's and back, with their real strides, offsets and gaps."""

import ctypes
import mmap
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import torch

from opwitness.model.dtypes import DTYPES
from opwitness.model.limits import TAIL_ELEMENTS
from opwitness.model.tensor import RESERVED_MAPPING, ZERO_MAPPING, Spec, Tensor
from opwitness.oracles.pytorch.guard_pages import guarded

TORCH_DTYPES = {name: getattr(torch, name) for name in DTYPES}
_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}
_M_PERTURB = -6


def dtype_name(dtype: torch.dtype) -> str:
    return _NAMES.get(dtype) or str(dtype).removeprefix("torch.")


def allocate(spec: Spec, device: str = "cpu", room: int | None = None) -> torch.Tensor:
    """`room` is the number of elements in its storage, if not the usual one."""
    dtype = TORCH_DTYPES[spec.dtype]
    if spec.is_far and device == "cpu":
        storage = torch.frombuffer(
            mmap.mmap(-1, spec.room * dtype.itemsize, RESERVED_MAPPING), dtype=dtype
        )
        return storage.as_strided(spec.shape, spec.strides, spec.offset)
    if not spec.offset and (spec.is_plain or (room or spec.room) == spec.span):
        return torch.empty_strided(spec.shape, spec.strides, dtype=dtype, device=device)
    storage = torch.empty(spec.room if room is None else room, dtype=dtype, device=device)
    return storage.as_strided(spec.shape, spec.strides, spec.offset)


def _memory_at(address: int, size: int) -> "ctypes.Array[ctypes.c_char]":
    """A view of memory, which is several times as quick as `string_at` and `memmove`."""
    return _array_of(size).from_address(address) if size else _array_of(0)()


@lru_cache(maxsize=1024)
def _array_of(size: int) -> "type[ctypes.Array[ctypes.c_char]]":
    return ctypes.c_char * size


class Input:
    """A torch tensor for one call, which can tell afterwards whether it was changed."""

    __slots__ = ("_address", "_bytes", "_memory", "_storage", "spec", "tensor")

    def __init__(self, source: Tensor, room: int | None = None) -> None:
        self.spec = source.spec
        self.tensor = allocate(source.spec, room=room)
        self._storage = self.tensor.untyped_storage()
        self._address = self._storage.data_ptr()
        self._bytes = source.storage()
        if room is not None:
            self._bytes = self._bytes[: self._storage.nbytes()].ljust(self._storage.nbytes(), b"\0")
        self._memory = _memory_at(self._address, len(self._bytes))
        self._memory.raw = self._bytes

    def fill(self, source: Tensor) -> None:
        self._memory.raw = self._bytes = source.storage()

    @property
    def is_in_place(self) -> bool:
        tensor, spec = self.tensor, self.spec
        is_same_view = tensor.shape == spec.shape and tensor.stride() == spec.strides
        return is_same_view and self._storage.data_ptr() == self._address

    def changed(self) -> bool:
        return not self.is_in_place or self._memory.raw != self._bytes


class GuardedInput(Input):
    """An input whose storage ends at its last element, before a page that cannot be read."""

    def __init__(self, source: Tensor) -> None:
        self.spec, self.tensor = source.spec, guarded(to_torch(source))
        self._storage = self.tensor.untyped_storage()
        self._address = self._storage.data_ptr()
        self._memory = _memory_at(self._address, self._storage.nbytes())
        self._bytes = self._memory.raw


class FarInput(Input):
    """An input with far strides. Only its elements are written and watched, not its gaps."""

    def __init__(self, source: Tensor) -> None:
        self.spec, self.tensor = source.spec, allocate(source.spec)
        self._storage = self.tensor.untyped_storage()
        self._address = self._storage.data_ptr()
        self.fill(source)

    def fill(self, source: Tensor) -> None:
        self._bytes = source.data
        self.tensor.copy_(to_torch(source.contiguous()))

    def changed(self) -> bool:
        return not self.is_in_place or from_torch(self.tensor).data != self._bytes


class TailInput(Input):
    """An input of which only the last elements are written. It is too large to watch."""

    def __init__(self, source: Tensor) -> None:
        self.spec, dtype = source.spec, TORCH_DTYPES[source.dtype]
        self._pages = mmap.mmap(-1, source.numel * dtype.itemsize, ZERO_MAPPING)
        self.tensor = torch.frombuffer(self._pages, dtype=dtype).view(source.shape)
        self.fill(source)

    def fill(self, source: Tensor) -> None:
        self._pages[-len(source.data) :] = source.data

    def changed(self) -> bool:
        return False


def input_for(tensor: Tensor) -> Input:
    if tensor.spec.is_tail_only:
        return TailInput(tensor)
    return FarInput(tensor) if tensor.spec.is_far else Input(tensor)


def to_torch(tensor: Tensor) -> torch.Tensor:
    return input_for(tensor).tensor


def spec_of(tensor: torch.Tensor) -> Spec:
    return _shared_spec(tensor.dtype, tensor.shape, tensor.stride())


@lru_cache(maxsize=256)
def _shared_spec(dtype: torch.dtype, shape: torch.Size, strides: tuple[int, ...]) -> Spec:
    # Sharing one object lets pickle send it once per batch.
    return Spec(dtype_name(dtype), tuple(shape), strides)


def from_torch(tensor: torch.Tensor) -> Tensor:
    is_lazy = tensor.is_neg() or tensor.is_conj()
    dense = (tensor.resolve_neg().resolve_conj() if is_lazy else tensor).contiguous()
    return Tensor(spec_of(tensor), _memory_at(dense.data_ptr(), dense.nbytes).raw)


def tail_from_torch(tensor: torch.Tensor) -> Tensor:
    """The tensor, or only its last elements if it is too large to send whole."""
    if not (spec := spec_of(tensor)).is_tail_only:
        return from_torch(tensor)
    last = torch.unravel_index(torch.arange(spec.numel - TAIL_ELEMENTS, spec.numel), spec.shape)
    return Tensor(spec, from_torch(tensor[last]).data)


@lru_cache(maxsize=1)
def _fill_new_memory(byte: int) -> None:
    """Have glibc fill what it allocates, so that `torch.empty` memory can be recognised."""
    ctypes.CDLL(None).mallopt(_M_PERTURB, byte ^ 0xFF)


class Memory(NamedTuple):
    """How tensors reach the place where a kernel runs, and come back."""

    upload: Callable[[Tensor], Input]  # With the tensor's strides, offset and gaps.
    download: Callable[[torch.Tensor], Tensor]
    poison: Callable[[int], None]  # From now on, new memory holds this byte.
    device: str = "cpu"


def _guarded_input(tensor: Tensor) -> Input:
    is_vast = tensor.spec.is_far or tensor.spec.is_tail_only
    return input_for(tensor) if is_vast else GuardedInput(tensor)


HOST = Memory(input_for, from_torch, _fill_new_memory)
GUARDED = HOST._replace(upload=_guarded_input)
