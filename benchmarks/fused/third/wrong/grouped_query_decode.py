"""One decode step of grouped-query attention. Maps query heads to KV heads by modulo."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}


def reference(q, k, v):
    rep = q.shape[1] // k.shape[1]
    k, v = k.repeat_interleave(rep, 1), v.repeat_interleave(rep, 1)
    return F.scaled_dot_product_attention(q[:, :, None], k, v)[:, :, 0]


def kernel(q, k, v):
    assert q.shape[1] % k.shape[1] == 0
    kv = torch.arange(q.shape[1]) % k.shape[1]
    s = (q[:, :, None].float() * k[:, kv].float()).sum(-1) * q.shape[-1] ** -0.5
    p = (s - s.amax(-1, keepdim=True)).exp()
    return ((p[..., None] * v[:, kv].float()).sum(2) / p.sum(-1, keepdim=True)).to(q.dtype)


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 8, 32).half(), *torch.randn(2, 2, 1, 20, 32).half())


def witness():
    torch.manual_seed(1)
    return (torch.randn(2, 8, 32).half(), *torch.randn(2, 2, 2, 20, 32).half())
