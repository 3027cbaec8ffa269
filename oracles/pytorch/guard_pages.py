"""Moves a tensor up to a page that cannot be touched. Repros copy this source."""

import ctypes
import mmap

import torch


def guarded(tensor: torch.Tensor) -> torch.Tensor:
    """A copy with the same strides, past whose last element any access faults."""
    if not tensor.numel():
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
    reach = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    count = int(tensor.storage_offset()) + reach + 1
    size = count * tensor.element_size()
    end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = mmap.mmap(-1, end + mmap.PAGESIZE)
    storage = torch.frombuffer(pages, dtype=tensor.dtype, count=count, offset=end - size)
    storage.copy_(tensor.as_strided((count,), (1,), 0))
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(storage.data_ptr() + size), mmap.PAGESIZE, 0)
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
