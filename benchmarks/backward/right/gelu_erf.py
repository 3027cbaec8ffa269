"""Exact GELU; the backward adds the normal CDF, from erfc, to x times the density."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def reference(x):
    return F.gelu(x)


@torch.library.custom_op("backward_right::gelu_erf", mutates_args=())
def kernel(x: Tensor) -> Tensor:
    return F.gelu(x).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def backward(ctx, grad):
    x = ctx.saved_tensors[0].to(torch.promote_types(grad.dtype, torch.float32))
    cdf = 0.5 * torch.erfc(-x / math.sqrt(2))
    density = torch.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)
    return (grad * (cdf + x * density)).to(grad.dtype)


kernel.register_fake(lambda x, *_: x.new_empty(x.shape))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return (torch.randn(8, 32),)
