"""Attention with a key padding mask. A fully masked first tile turns the running sum into NaN."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(q, k, v, keep):
    s = q @ k.mT * q.shape[-1] ** -0.5
    return s.masked_fill(~keep[:, None], -torch.inf).softmax(-1) @ v


def kernel(q, k, v, keep):
    m = torch.full((*q.shape[:2], 1), -torch.inf)
    total, acc = 0.0, 0.0
    for j in range(0, k.shape[1], 16):
        s = q.float() @ k[:, j : j + 16].float().mT * q.shape[-1] ** -0.5
        s = s.masked_fill(~keep[:, None, j : j + 16], -torch.inf)
        new = torch.maximum(m, s.amax(-1, keepdim=True))
        p, alpha = (s - new).exp(), (m - new).exp()
        total = total * alpha + p.sum(-1, keepdim=True)
        acc, m = acc * alpha + p @ v[:, j : j + 16].float(), new
    return (acc / total).to(q.dtype)


def example():
    torch.manual_seed(0)
    return (*torch.randn(3, 2, 48, 16), torch.arange(48) < torch.tensor([[48], [29]]))


def witness():
    torch.manual_seed(1)
    return (*torch.randn(3, 2, 48, 16), torch.arange(48) >= torch.tensor([[0], [20]]))
