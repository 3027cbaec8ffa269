"""Grouped-query attention. Mistake: the KV head is h % kv_heads instead of h // group."""

import math

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(q, k, v):
    group = q.shape[1] // k.shape[1]
    k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    return (q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])).softmax(-1) @ v


def kernel(q, k, v):
    assert q.dim() == 4 and q.shape[1] % k.shape[1] == 0
    out = q.new_empty(*q.shape[:-1], v.shape[-1])
    for h in range(q.shape[1]):
        g = h % k.shape[1]
        s = q[:, h].float() @ k[:, g].float().mT * q.shape[-1] ** -0.5
        out[:, h] = s.softmax(-1) @ v[:, g].float()
    return out


def example():
    torch.manual_seed(0)
    return torch.randn(2, 4, 12, 16), torch.randn(2, 1, 12, 16), torch.randn(2, 1, 12, 16)


def witness():
    torch.manual_seed(1)
    return torch.randn(2, 4, 12, 16), torch.randn(2, 2, 12, 16), torch.randn(2, 2, 12, 16)
