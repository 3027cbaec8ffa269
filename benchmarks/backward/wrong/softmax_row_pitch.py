"""Softmax; the backward takes the gradient's row pitch to be its width, so misreads slices."""

import torch
from torch import Tensor


def reference(x):
    return x.softmax(-1)


@torch.library.custom_op("backward_wrong::softmax_row_pitch", mutates_args=())
def kernel(x: Tensor) -> Tensor:
    return x.softmax(-1).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(output)


def backward(ctx, grad):
    (y,) = ctx.saved_tensors
    if grad.ndim and grad.stride(-1) != 1:
        grad = grad.contiguous()
    g = grad.as_strided(y.shape, y.stride())
    return y * (g - (g * y).sum(-1, keepdim=True))


kernel.register_fake(lambda x, *_: x.new_empty(x.shape))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return (torch.randn(6, 10),)


def witness():
    return example(), torch.randn(6, 16)[:, :10]
