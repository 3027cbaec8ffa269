"""Hardswish; the backward saturates at x = 6, as ReLU6 does, so it is wrong for 3 < x < 6."""

import torch
import torch.nn.functional as F


def reference(x):
    return F.hardswish(x)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return F.hardswish(x)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        slope = torch.where(x < 6, x / 3 + 0.5, 1.0)
        return torch.where(x <= -3, 0.0, grad * slope)


def kernel(x):
    return Fn.apply(x)


def example():
    torch.manual_seed(0)
    return (torch.randn(4, 16),)


def witness():
    return (torch.tensor([1.0, 4.0, 5.5]),), torch.ones(3)
