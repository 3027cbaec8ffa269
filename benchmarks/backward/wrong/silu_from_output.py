"""SiLU; the backward recovers the sigmoid as y / x, which is NaN where x is 0."""

import torch
import torch.nn.functional as F
from torch import Tensor


def reference(x):
    return F.silu(x)


@torch.library.custom_op("backward_wrong::silu_from_output", mutates_args=())
def kernel(x: Tensor) -> Tensor:
    return F.silu(x).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(inputs[0], output)


def backward(ctx, grad):
    x, y = ctx.saved_tensors
    s = y / x
    return grad * (s + y * (1 - s))


kernel.register_fake(lambda x, *_: x.new_empty(x.shape))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return (torch.randn(8, 16),)


def witness():
    return (torch.tensor([-1.0, 0.0, 2.0]),), torch.ones(3)
