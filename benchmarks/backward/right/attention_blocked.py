"""Attention; the backward recomputes the probabilities for 16 queries at a time in float32."""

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
        ctx.causal = causal
        return reference(q, k, v, causal)

    @staticmethod
    def backward(ctx, grad):
        q, k, v = (t.to(torch.promote_types(grad.dtype, torch.float32)) for t in ctx.saved_tensors)
        scale, dq, dk, dv = q.shape[-1] ** -0.5, [], 0, 0
        for i, (rows, g) in enumerate(zip(q.split(16, -2), grad.split(16, -2), strict=True)):
            s, g = rows @ k.mT * scale, g.to(q.dtype)
            future = s.new_full(s.shape[-2:], ctx.causal, dtype=torch.bool).triu(16 * i + 1)
            p, dp = s.masked_fill(future, -torch.inf).softmax(-1), g @ v.mT
            ds = p * (dp - (dp * p).sum(-1, keepdim=True)) * scale
            dq.append(ds @ k)
            dk, dv = dk + ds.mT @ rows, dv + p.mT @ g
        return torch.cat(dq, -2), dk, dv, None


def kernel(q, k, v, causal=False):
    return Fn.apply(q, k, v, causal)


def example():
    torch.manual_seed(0)
    return tuple(torch.randn(2, 2, 20, 8) for _ in range(3))
