"""Attention with an online softmax and an optional causal mask."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}


def reference(q, k, v, causal=False):
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal)


def kernel(q, k, v, causal=False):
    assert q.dim() == 4 and q.shape[:2] == k.shape[:2] and k.shape[:3] == v.shape[:3]
    assert k.shape[2] > 0 and q.shape[3] > 0
    dt = torch.promote_types(q.dtype, torch.float32)
    m = torch.full((*q.shape[:3], 1), -torch.inf, dtype=dt)
    total, acc, rows = 0.0, 0.0, torch.arange(q.shape[2])[:, None]
    for j in range(0, k.shape[2], 16):
        s = q.to(dt) * q.shape[3] ** -0.5 @ k[:, :, j : j + 16].to(dt).mT
        if causal:
            s = s.masked_fill(j + torch.arange(s.shape[3]) > rows, -torch.inf)
        new = torch.maximum(m, s.amax(-1, keepdim=True))
        p, alpha = (s - new).exp(), (m - new).exp()
        total = total * alpha + p.sum(-1, keepdim=True)
        acc, m = acc * alpha + p @ v[:, :, j : j + 16].to(dt), new
    return (acc / total).to(q.dtype)


def example():
    torch.manual_seed(0)
    return (*torch.randn(3, 1, 2, 40, 16).half(), True)
