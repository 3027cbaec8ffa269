"""The steps on a device that need only plain torch. Repros copy these functions."""

import os

import torch


def use_full_precision() -> None:
    """Turn off tf32, and partial sums in half precision. Code that loads later may turn them on."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    os.environ.setdefault("TRITON_F32_DEFAULT", "ieee")


def copied(tensor: torch.Tensor, device: str) -> torch.Tensor:
    """A copy on another device. A backend may have only one of the two ways to make it."""
    try:
        copy = tensor.to(device)
    except (RuntimeError, TypeError, KeyError):
        copy = None
    if copy is None or copy.device.type != torch.device(device).type:
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=device)
        copy.copy_(tensor)
    return copy


def upload(tensor: torch.Tensor, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    """A copy with the tensor's strides, offset and gaps, and the tensor that holds its memory."""
    layout = tensor.shape, tensor.stride(), tensor.storage_offset()
    size = tensor.untyped_storage().nbytes() // tensor.element_size()
    if size == tensor.numel() and not tensor.storage_offset():
        copy = copied(tensor, device)
        if copy.stride() == tensor.stride():
            return copy, copy
    memory = copied(tensor.as_strided((size,), (1,), 0), device)
    return memory.as_strided(*layout), memory


def synchronize(device: str) -> None:
    """Wait for the device's work, so that a fault in it is raised now."""
    module = getattr(torch, torch.device(device).type, None)
    if wait := getattr(module, "synchronize", None):
        wait()


def require_health(device: str) -> None:
    """Raise if the device has had a fault, after which a runtime fails every call."""
    synchronize(device)
    if copied(copied(torch.tensor([1.0, 2.0], device="cpu"), device), "cpu").tolist() != [1, 2]:
        raise RuntimeError("values that are copied to it do not come back")
