"""Tanh soft cap; the backward makes the gradient contiguous and walks it as a flat buffer."""

import torch
from torch import Tensor


def reference(x, cap=30.0):
    return cap * torch.tanh(x / cap)


@torch.library.custom_op("backward_right::softcap_flat", mutates_args=())
def kernel(x: Tensor, cap: float = 30.0) -> Tensor:
    return torch.tanh(x / cap).mul_(cap).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.cap = inputs[1]


def backward(ctx, grad):
    (x,) = ctx.saved_tensors
    g = grad.contiguous().as_strided((grad.numel(),), (1,))
    z = 2 * x.reshape(-1).to(torch.promote_types(grad.dtype, torch.float32)) / ctx.cap
    slope = 4 * torch.sigmoid(z) * torch.sigmoid(-z)
    return (g * slope).to(grad.dtype).view(x.shape), None


kernel.register_fake(lambda x, *_: x.new_empty(x.shape))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return (torch.randn(6, 20),)
