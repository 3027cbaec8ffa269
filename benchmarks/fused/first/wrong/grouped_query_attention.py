"""Grouped-query attention. Query head h reads key head h % kv_heads instead of h // group_size."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(q, k, v):
    group = q.shape[1] // k.shape[1]
    k, v = k.repeat_interleave(group, dim=1), v.repeat_interleave(group, dim=1)
    return (q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5).softmax(-1) @ v


def kernel(q, k, v):
    acc = torch.promote_types(q.dtype, torch.float32)
    out = q.new_empty((*q.shape[:-1], v.shape[-1]))
    for head in range(q.shape[1]):
        kv_head = head % k.shape[1]
        scores = q[:, head].to(acc) @ k[:, kv_head].to(acc).transpose(-1, -2) * q.shape[-1] ** -0.5
        out[:, head] = scores.softmax(-1) @ v[:, kv_head].to(acc)
    return out


def _inputs(kv_heads):
    g = torch.Generator().manual_seed(0)
    q = torch.randn(2, 8, 24, 32, generator=g)
    return (
        q,
        torch.randn(2, kv_heads, 24, 32, generator=g),
        torch.randn(2, kv_heads, 24, 32, generator=g),
    )


def example():
    return _inputs(kv_heads=1)


def witness():
    return _inputs(kv_heads=2)
