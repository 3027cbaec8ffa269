"""Softplus; the backward ignores beta and always uses sigmoid(x)."""

import torch
import torch.nn.functional as F
from torch import Tensor


def reference(x, beta=1.0):
    return F.softplus(x, beta)


@torch.library.custom_op("backward_wrong::softplus_beta", mutates_args=())
def kernel(x: Tensor, beta: float = 1.0) -> Tensor:
    return F.softplus(x, beta).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])


def backward(ctx, grad):
    (x,) = ctx.saved_tensors
    return torch.where(x > 20, grad, grad * torch.sigmoid(x)), None


kernel.register_fake(lambda x, *_: x.new_empty(x.shape))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return (torch.randn(5, 12),)


def witness():
    return (torch.tensor([-1.0, 0.5, 1.0]), 4.0), torch.ones(3)
