"""Sliding-window attention. Mistake: the first key block is rounded up instead of down."""

import math

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(q, k, v, window):
    i = torch.arange(q.shape[-2])
    gap = i[:, None] - i
    s = q @ k.mT / math.sqrt(q.shape[-1])
    return s.masked_fill((gap < 0) | (gap > window), float("-inf")).softmax(-1) @ v


def kernel(q, k, v, window):
    n, block = q.shape[-2], 16
    out = q.new_empty(*q.shape[:-1], v.shape[-1])
    for start in range(0, n, block):
        end = min(n, start + block)
        lo = (max(0, start - window) + block - 1) // block * block
        gap = torch.arange(start, end)[:, None] - torch.arange(lo, end)
        s = q[..., start:end, :].float() @ k[..., lo:end, :].float().mT * q.shape[-1] ** -0.5
        s = torch.where((gap >= 0) & (gap <= window), s, float("-inf"))
        out[..., start:end, :] = s.softmax(-1) @ v[..., lo:end, :].float()
    return out


def example():
    torch.manual_seed(0)
    return torch.randn(2, 64, 16), torch.randn(2, 64, 16), torch.randn(2, 64, 16), 32


def witness():
    return (*example()[:3], 20)
