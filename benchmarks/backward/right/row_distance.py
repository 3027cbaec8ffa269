"""Euclidean distance between rows; the backward takes the subgradient 0 at distance 0."""

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def reference(a, b):
    return torch.linalg.vector_norm(a - b, dim=-1)


@torch.library.custom_op("backward_right::row_distance", mutates_args=())
def kernel(a: Tensor, b: Tensor) -> Tensor:
    return torch.linalg.vector_norm(a - b, dim=-1).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


@once_differentiable
def backward(ctx, grad):
    a, b = ctx.saved_tensors
    diff = (a - b).to(torch.promote_types(grad.dtype, torch.float32))
    distance = torch.linalg.vector_norm(diff, dim=-1, keepdim=True)
    d = (diff / distance.masked_fill(distance == 0, 1) * grad.unsqueeze(-1)).view_as(diff)
    return d.sum_to_size(a.shape).to(a.dtype), -d.sum_to_size(b.shape).to(b.dtype)


kernel.register_fake(lambda a, b: reference(a, b).contiguous())
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return torch.randn(7, 12), torch.randn(7, 12)
