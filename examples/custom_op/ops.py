"""Three custom ops with no records. The first two have a bug each."""

import torch
from torch import Tensor


@torch.library.custom_op("example::row_norms", mutates_args=())
def row_norms(x: Tensor) -> Tensor:
    torch._check(x.is_floating_point() and x.ndim == 2)
    return x.to(torch.promote_types(x.dtype, torch.float32)).square().sum(1).sqrt()


@row_norms.register_fake
def _(x):
    return x.new_empty(x.shape[0])  # Eager gives float32 for half inputs.


@torch.library.custom_op("example::scale", mutates_args=())
def scale(x: Tensor, factor: float) -> Tensor:
    torch._check(x.is_floating_point())
    memory = x.as_strided([x.numel()], [1])  # As a C kernel that ignores strides would read it.
    return (memory * factor).view(x.shape)


@scale.register_fake
def _(x, factor):
    return x.new_empty(x.shape)


@torch.library.custom_op("example::project", mutates_args=())
def project(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    torch._check(x.is_floating_point() and x.ndim == weight.ndim == 2)
    torch._check(bias is None or bias.shape == weight.shape[:1])
    return torch.nn.functional.linear(x, weight, bias).contiguous()


@project.register_fake
def _(x, weight, bias):
    return x.new_empty(x.shape[0], weight.shape[0])
