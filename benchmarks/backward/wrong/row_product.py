"""Product of each row; the backward divides it by each factor, which is NaN at a factor of 0."""

import torch


def reference(x):
    return x.prod(-1)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.prod(-1)
        ctx.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(ctx, grad):
        x, y = ctx.saved_tensors
        return ((grad * y).unsqueeze(-1) / x).reshape(x.shape)


def kernel(x):
    return Fn.apply(x)


def example():
    torch.manual_seed(0)
    return (torch.randn(6, 4),)


def witness():
    return (torch.tensor([[2.0, 0.0, 3.0]]),), torch.ones(1)
