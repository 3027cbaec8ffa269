"""Softmax over any dimension; the backward uses the saved output and float32 sums."""

import torch
from torch import Tensor


def reference(x, dim=-1):
    return x.softmax(dim)


@torch.library.custom_op("backward_right::softmax_from_output", mutates_args=())
def kernel(x: Tensor, dim: int = -1) -> Tensor:
    return x.softmax(dim).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(output)
    ctx.dim = inputs[1]


def backward(ctx, grad):
    y = ctx.saved_tensors[0].to(torch.promote_types(grad.dtype, torch.float32))
    weighted = grad.contiguous() * y
    return (weighted - y * weighted.sum(ctx.dim, keepdim=True)).to(grad.dtype), None


kernel.register_fake(lambda x, *_: x.new_empty(x.shape))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return (torch.randn(3, 5, 12),)
