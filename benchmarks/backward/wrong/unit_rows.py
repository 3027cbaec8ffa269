"""L2 normalisation; the backward divides by the unclamped norm, so is NaN on a row of zeros."""

import torch
import torch.nn.functional as F


def reference(x, eps=1e-4):
    return F.normalize(x, dim=-1, eps=eps)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, eps):
        ctx.save_for_backward(x)
        ctx.eps = eps
        return x / x.norm(dim=-1, keepdim=True).clamp_min(eps)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        norm = x.norm(dim=-1, keepdim=True)
        unit = x / norm
        along = (grad * unit).sum(-1, keepdim=True) * (norm >= ctx.eps)
        return (grad - unit * along) / norm.clamp_min(ctx.eps), None


def kernel(x, eps=1e-4):
    return Fn.apply(x, eps)


def example():
    torch.manual_seed(0)
    return (torch.randn(6, 16),)


def witness():
    return (torch.tensor([[3.0, 4.0], [0.0, 0.0]]),), torch.ones(2, 2)
