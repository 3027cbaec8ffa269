"""Flash decoding: attends to each KV split, then merges by log-sum-exp."""

import math

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(q, k, v):
    s = torch.einsum("hd,htd->ht", q, k) / math.sqrt(q.shape[-1])
    return torch.einsum("ht,htd->hd", s.softmax(-1), v)


def kernel(q, k, v):
    assert q.dim() == 2 and k.shape == v.shape and k.shape[1] > 0
    scaled = q.float()[:, None] * q.shape[-1] ** -0.5
    outs, lses = [], []
    for kb, vb in zip(k.split(64, 1), v.split(64, 1), strict=False):
        s = scaled @ kb.float().mT
        outs.append(s.softmax(-1) @ vb.float())
        lses.append(s.logsumexp(-1, keepdim=True))
    return (torch.stack(outs) * torch.stack(lses).softmax(0)).sum(0)[:, 0].to(q.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(4, 32), torch.randn(4, 150, 32), torch.randn(4, 150, 32)
