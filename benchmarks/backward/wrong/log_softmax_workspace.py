"""Log softmax; a shared workspace goes stale when two forward calls precede the backward."""

import torch
from torch.autograd.function import once_differentiable

WORKSPACE = {}


def reference(x):
    return x.log_softmax(-1)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.log_softmax(-1)
        key = (x.shape, x.dtype, x.device)
        if key not in WORKSPACE:
            WORKSPACE[key] = torch.empty_like(y)
        ctx.probs = WORKSPACE[key].copy_(y).exp_()
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        return grad - ctx.probs * grad.sum(-1, keepdim=True)


def kernel(x):
    return Fn.apply(x)


def example():
    torch.manual_seed(0)
    return (torch.randn(6, 10),)


def witness():
    """Call the kernel on another input of this shape between the forward and the backward."""
    return example(), torch.ones(6, 10)
