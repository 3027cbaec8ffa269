"""Half-split rotary embedding; the backward applies the transposed rotation."""

import torch
from torch import Tensor


def reference(x, cos, sin):
    a, b = x.chunk(2, -1)
    return x * cos + torch.cat((-b, a), -1) * sin


@torch.library.custom_op("backward_right::rotary_halves", mutates_args=())
def kernel(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return reference(x, cos, sin).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def backward(ctx, grad):
    x, cos, sin = ctx.saved_tensors
    g = grad.to(torch.promote_types(grad.dtype, torch.float32))
    a, b = x.chunk(2, -1)
    top, bottom = (g * sin).sum_to_size(x.shape).split((b.shape[-1], a.shape[-1]), -1)
    dx = (g * cos).sum_to_size(x.shape) + torch.cat((bottom, -top), -1)
    d_cos = (g * x).sum_to_size(cos.shape) if ctx.needs_input_grad[1] else None
    turned = torch.cat((-b, a), -1)
    d_sin = (g * turned).sum_to_size(sin.shape) if ctx.needs_input_grad[2] else None
    return dx, d_cos, d_sin


kernel.register_fake(lambda x, cos, sin: reference(x, cos, sin).contiguous())
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return torch.randn(2, 6, 8), torch.randn(6, 8).cos(), torch.randn(6, 8).sin()
