"""Linear layer; the weight gradient is a float32 sum over blocks of 32 tokens."""

import torch
from torch import Tensor


def reference(x, weight, bias):
    return x @ weight.t() + bias


@torch.library.custom_op("backward_right::linear_split_k", mutates_args=())
def kernel(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (x @ weight.t() + bias).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def backward(ctx, grad):
    x, weight, bias = ctx.saved_tensors
    wide = grad.to(torch.promote_types(grad.dtype, torch.float32))
    g = wide.sum_to_size(*x.shape[:-1], weight.shape[0])
    dx = g @ weight.to(g.dtype) if ctx.needs_input_grad[0] else None
    d_weight = None
    if ctx.needs_input_grad[1]:
        left, right = (torch.atleast_2d(t).flatten(0, -2).split(32) for t in (g, x.to(g.dtype)))
        d_weight = sum(a.t() @ b for a, b in zip(left, right, strict=True))
    return dx, d_weight, wide.sum_to_size(bias.shape) if ctx.needs_input_grad[2] else None


kernel.register_fake(lambda x, weight, bias: reference(x, weight, bias).contiguous())
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return torch.randn(3, 14, 8), torch.randn(5, 8), torch.randn(5)
