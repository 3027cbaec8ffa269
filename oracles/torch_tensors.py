"""Our plain tensors to torch's and back, with their real strides, offsets and gaps."""

import ctypes
from functools import lru_cache

import torch

from opwitness.model.dtypes import DTYPES
from opwitness.model.tensor import Spec, Tensor

TORCH_DTYPES = {name: getattr(torch, name) for name in DTYPES}
_NAMES = {dtype: name for name, dtype in TORCH_DTYPES.items()}


def dtype_name(dtype: torch.dtype) -> str:
    return _NAMES.get(dtype) or str(dtype).removeprefix("torch.")


def allocate(spec: Spec, device: str = "cpu") -> torch.Tensor:
    dtype = TORCH_DTYPES[spec.dtype]
    if not spec.offset and (spec.is_plain or spec.room == spec.span):
        return torch.empty_strided(spec.shape, spec.strides, dtype=dtype, device=device)
    storage = torch.empty(spec.room, dtype=dtype, device=device)
    return storage.as_strided(spec.shape, spec.strides, spec.offset)


class Input:
    """A torch tensor for one call, which can tell afterwards whether it was changed."""

    __slots__ = ("_address", "_bytes", "_storage", "spec", "tensor")

    def __init__(self, source: Tensor) -> None:
        self.spec = source.spec
        self._bytes = source.storage()
        self.tensor = allocate(source.spec)
        self._storage = self.tensor.untyped_storage()
        self._address = self._storage.data_ptr()
        ctypes.memmove(self._address, self._bytes, len(self._bytes))

    def changed(self) -> bool:
        return (
            self._storage.data_ptr() != self._address
            or self.tensor.shape != self.spec.shape
            or self.tensor.stride() != self.spec.strides
            or ctypes.string_at(self._address, len(self._bytes)) != self._bytes
        )


def to_torch(tensor: Tensor) -> torch.Tensor:
    return Input(tensor).tensor


def spec_of(tensor: torch.Tensor) -> Spec:
    return _shared_spec(tensor.dtype, tensor.shape, tensor.stride())


@lru_cache(maxsize=256)
def _shared_spec(dtype: torch.dtype, shape: torch.Size, strides: tuple[int, ...]) -> Spec:
    # Sharing one object lets pickle send it once per batch.
    return Spec(dtype_name(dtype), tuple(shape), strides)


def from_torch(tensor: torch.Tensor) -> Tensor:
    dense = tensor.resolve_neg().resolve_conj().contiguous()
    return Tensor(spec_of(tensor), ctypes.string_at(dense.data_ptr(), dense.nbytes))
