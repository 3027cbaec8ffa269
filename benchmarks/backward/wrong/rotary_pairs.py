"""Interleaved rotary embedding; the backward assumes a last stride of 1 in the gradient."""

import torch
from torch import Tensor


def reference(x, angle):
    a, b, c, s = x[..., 0::2], x[..., 1::2], angle.cos(), angle.sin()
    return torch.stack((a * c - b * s, a * s + b * c), -1).flatten(-2)


@torch.library.custom_op("backward_wrong::rotary_pairs", mutates_args=())
def kernel(x: Tensor, angle: Tensor) -> Tensor:
    return reference(x, angle)


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(inputs[1], output)


def backward(ctx, grad):
    angle, y = ctx.saved_tensors
    g = grad.as_strided(grad.shape, (*grad.stride()[:-1], 1))
    d_angle = g[..., 1::2] * y[..., 0::2] - g[..., 0::2] * y[..., 1::2]
    return reference(g, -angle), d_angle.sum_to_size(angle.shape)


kernel.register_fake(reference)
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return torch.randn(2, 6, 8), torch.randn(6, 4)


def witness():
    return example(), torch.randn(2, 8, 6).transpose(1, 2)
