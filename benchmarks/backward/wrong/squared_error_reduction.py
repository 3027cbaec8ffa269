"""Squared error loss; the backward divides by the element count whatever reduction says."""

import torch
import torch.nn.functional as F


def reference(x, target, reduction="mean"):
    return F.mse_loss(x, target, reduction=reduction)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, target, reduction):
        ctx.save_for_backward(x, target)
        return F.mse_loss(x, target, reduction=reduction)

    @staticmethod
    def backward(ctx, grad):
        x, target = ctx.saved_tensors
        diff = x - target
        d = 2 * grad * diff / max(diff.numel(), 1)
        return d.sum_to_size(x.shape), -d.sum_to_size(target.shape), None


def kernel(x, target, reduction="mean"):
    return Fn.apply(x, target, reduction)


def example():
    torch.manual_seed(0)
    return torch.randn(8, 5), torch.randn(8, 5)


def witness():
    return (*example(), "sum"), torch.tensor(1.0)
