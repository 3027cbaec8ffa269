"""Attention; the backward recomputes the probabilities without the mask when causal is set."""

import torch


def reference(q, k, v, causal=False):
    s = q @ k.mT * q.shape[-1] ** -0.5
    if causal:
        s = s.masked_fill(torch.ones_like(s, dtype=torch.bool).triu(1), -torch.inf)
    return s.softmax(-1) @ v


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal):
        ctx.save_for_backward(q, k, v)
        return reference(q, k, v, causal)

    @staticmethod
    def backward(ctx, grad):
        q, k, v = ctx.saved_tensors
        scale = q.shape[-1] ** -0.5
        p = (q @ k.mT * scale).softmax(-1)
        dp = grad @ v.mT
        ds = p * (dp - (dp * p).sum(-1, keepdim=True)) * scale
        return ds @ k, ds.mT @ q, p.mT @ grad, None


def kernel(q, k, v, causal=False):
    return Fn.apply(q, k, v, causal)


def example():
    torch.manual_seed(0)
    return tuple(torch.randn(2, 2, 6, 8) for _ in range(3))


def witness():
    return (*example(), True), torch.randn(2, 2, 6, 8)
