"""Logsumexp; the backward works in place on a fresh buffer and refuses to build a graph."""

import torch


def reference(x, dim=-1, keepdim=False):
    return x.logsumexp(dim, keepdim)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, dim, keepdim):
        ctx.save_for_backward(x)
        ctx.dim, ctx.keepdim = dim, keepdim
        return x.logsumexp(dim, keepdim)

    @staticmethod
    def backward(ctx, grad):
        if torch.is_grad_enabled():
            raise RuntimeError("this logsumexp does not support double backward")
        (x,) = ctx.saved_tensors
        if x.ndim and not ctx.keepdim:
            grad = grad.unsqueeze(ctx.dim)
        probs = x.softmax(ctx.dim, dtype=torch.promote_types(grad.dtype, torch.float32))
        return probs.mul_(grad).to(x.dtype), None, None


def kernel(x, dim=-1, keepdim=False):
    return Fn.apply(x, dim, keepdim)


def example():
    torch.manual_seed(0)
    return (torch.randn(6, 10),)
