"""Causal flash attention with exp2, a folded scale and half-precision probabilities."""

import math

import torch

TOLERANCE = {"rtol": 1e-2, "atol": 2e-3}


def reference(q, k, v):
    s = q @ k.mT / math.sqrt(q.shape[-1])
    future = torch.ones(s.shape[-2:], dtype=torch.bool).triu(1)
    return s.masked_fill(future, float("-inf")).softmax(-1) @ v


def kernel(q, k, v):
    assert q.shape == k.shape == v.shape and q.shape[-1] in (16, 32, 64, 128)
    assert q.dtype in (torch.float16, torch.bfloat16)
    i, scale = torch.arange(q.shape[-2]), q.shape[-1] ** -0.5 * math.log2(math.e)
    top = torch.full((*q.shape[:-1], 1), float("-inf"))
    total, acc = torch.zeros_like(top), torch.zeros(q.shape)
    for kb, vb, j in zip(k.split(32, -2), v.split(32, -2), i.split(32), strict=False):
        s = torch.where(i[:, None] >= j, q.float() @ kb.float().mT * scale, float("-inf"))
        new = torch.maximum(top, s.amax(-1, keepdim=True))
        p, alpha = torch.exp2(s - new), torch.exp2(top - new)
        total = total * alpha + p.sum(-1, keepdim=True)
        acc = acc * alpha + p.to(v.dtype).float() @ vb.float()
        top = new
    return (acc / total).to(q.dtype)


def example():
    torch.manual_seed(0)
    return tuple(torch.randn(1, 2, 48, 32).half() for _ in range(3))
