"""The `Memory` of a device. It needs allocation and copies, and `as_strided` for gaps."""

import contextlib
from functools import partial

import torch

from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.pytorch.devices.plain import copied, upload
from opwitness.oracles.pytorch.tensors import HOST, Input, Memory, from_torch, spec_of, to_torch

# CUDA's allocator serves requests of up to 1 MiB from 2 MiB segments, and the next from 20 MiB.
_CACHED_BLOCKS = (*[1 << 20] * 4, 20 << 20)


class UploadError(Exception):
    """The device cannot hold an input as the case has it. The argument names such inputs."""


class DeviceInput(Input):
    """An input on a device. It is read back at once, so that no kernel is blamed for the copy."""

    def __init__(self, device: str, source: Tensor) -> None:
        self.spec = source.spec
        try:
            self.tensor, self._whole = upload(to_torch(source), device)
            is_faithful = self.is_in_place and download(self.tensor).data == source.data
            self._contents = self._read() if self._whole is not self.tensor else [source.data]
        except Exception as error:
            raise UploadError(_describe(source.spec, device)) from error
        if not is_faithful:
            raise UploadError(f"{_describe(source.spec, device)}, which its copy changes")

    @property
    def is_in_place(self) -> bool:
        now, spec = spec_of(self.tensor), self.spec
        is_alike = (now.dtype, now.shape) == (spec.dtype, spec.shape) and now.same_strides(spec)
        return is_alike and self.tensor.storage_offset() == spec.offset

    def changed(self) -> bool:
        return not self.is_in_place or self._read() != self._contents

    def _read(self) -> list[bytes]:
        """The elements and the whole memory, since a backend's views may be copies."""
        tensors = [self.tensor] if self._whole is self.tensor else [self.tensor, self._whole]
        return [download(each).data for each in tensors]


def _describe(spec: Spec, device: str) -> str:
    """Such inputs, by the dtype if the device cannot hold that, or else by the layout."""
    sample = Tensor.of([1 / 3, 0, 100], spec.dtype)
    try:
        has_dtype = download(copied(to_torch(sample), device)).data == sample.data
    except Exception:
        has_dtype = False
    if not has_dtype:
        return f"{spec.dtype} tensors"
    if not spec.numel:
        return "empty tensors"
    if spec.is_plain:
        return f"some contiguous {spec.dtype} tensors"
    return "tensors with a storage offset" if spec.offset else "strided tensors"


def download(tensor: torch.Tensor) -> Tensor:
    """The tensor's values, with the strides that it has on the device."""
    spec = spec_of(tensor)
    if not spec.numel:
        return Tensor(spec, b"")
    with torch.no_grad():
        copy = copied(tensor, "cpu")
    if copy.device.type != "cpu" or (copy.dtype, copy.numel()) != (tensor.dtype, spec.numel):
        found = f"{copy.dtype}{list(copy.shape)} on {copy.device}"
        raise RuntimeError(f"copying {tensor.dtype}{list(spec.shape)} to the CPU gave {found}")
    return Tensor(spec, from_torch(copy).data)


def _poison(device: str, byte: int) -> None:
    """Fill the memory that the next allocations get: the host's, and an allocator's cache."""
    HOST.poison(byte)
    if hasattr(getattr(torch, device), "memory_reserved"):
        blocks = [torch.empty(size, dtype=torch.uint8, device=device) for size in _CACHED_BLOCKS]
        with contextlib.suppress(NotImplementedError):
            for block in blocks:
                block.fill_(byte)


def memory_of(device: str) -> Memory:
    """`device` is a type, whose current device is used."""
    return Memory(partial(DeviceInput, device), download, partial(_poison, device), device)
