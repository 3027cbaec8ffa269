"""Tanh GELU; the backward drops the factor 3 from the derivative of the cubic term."""

import torch
import torch.nn.functional as F
from torch import Tensor


def reference(x):
    return F.gelu(x, approximate="tanh")


@torch.library.custom_op("backward_wrong::gelu_tanh", mutates_args=())
def kernel(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh").contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def backward(ctx, grad):
    (x,) = ctx.saved_tensors
    t = torch.tanh(0.7978845608028654 * (x + 0.044715 * x**3))
    inner = 0.7978845608028654 * (1 + 0.044715 * x * x)
    return grad * 0.5 * (1 + t + x * (1 - t * t) * inner)


kernel.register_fake(lambda x, *_: x.new_empty(x.shape))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return (torch.randn(8, 32),)


def witness():
    return (torch.tensor([-2.0, -1.5, 1.5]),), torch.ones(3)
