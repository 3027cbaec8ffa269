"""Causal linear attention with exponential decay, computed in chunks with a carried state."""

import torch

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}


def reference(q, k, v, decay):
    t = torch.arange(q.shape[-2], dtype=torch.float64)
    mask = (decay ** (t[:, None] - t).clamp_min(0)).tril().to(q.dtype)
    return (q @ k.mT * mask) @ v


def kernel(q, k, v, decay):
    assert q.shape == k.shape and q.shape[:-1] == v.shape[:-1] and 0 <= decay <= 1
    dt, out = torch.promote_types(q.dtype, torch.float32), []
    state = torch.zeros(*q.shape[:-2], q.shape[-1], v.shape[-1], dtype=dt)
    for a, b, c in zip(*(x.to(dt).split(16, -2) for x in (q, k, v)), strict=True):
        n = a.shape[-2]
        t = torch.arange(n, dtype=dt)[:, None]
        inner = (a @ b.mT * decay ** (t - t.T).clamp_min(0)).tril() @ c
        out.append(inner + a @ state * decay ** (t + 1))
        state = state * decay**n + (b * decay ** (n - 1 - t)).mT @ c
    return torch.cat(out, -2).to(q.dtype)


def example():
    torch.manual_seed(0)
    return (*torch.randn(3, 1, 2, 41, 8), 0.9)
