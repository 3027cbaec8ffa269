"""Paged decode attention. Mistake: length % page gives no tokens for a full last page."""

import math

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(q, k_cache, v_cache, pages, lengths):
    k, v = k_cache[pages].flatten(1, 2), v_cache[pages].flatten(1, 2)
    s = torch.einsum("bd,btd->bt", q, k) / math.sqrt(q.shape[-1])
    s = s.masked_fill(torch.arange(k.shape[1]) >= lengths[:, None], float("-inf"))
    return torch.einsum("bt,btd->bd", s.softmax(-1), v)


def kernel(q, k_cache, v_cache, pages, lengths):
    page = k_cache.shape[1]
    out = q.new_empty(len(q), v_cache.shape[-1])
    for b, length in enumerate(lengths.tolist()):
        count = -(-length // page)
        used = (count - 1) * page + length % page
        k = k_cache[pages[b, :count]].flatten(0, 1)[:used].float()
        v = v_cache[pages[b, :count]].flatten(0, 1)[:used].float()
        out[b] = (k @ q[b].float() * q.shape[-1] ** -0.5).softmax(0) @ v
    return out


def example():
    torch.manual_seed(0)
    k, v = torch.randn(2, 12, 16, 32)
    pages = torch.randperm(12).view(3, 4)
    return torch.randn(3, 32), k.clone(), v.clone(), pages, torch.tensor([21, 50, 7])


def witness():
    return (*example()[:4], torch.tensor([32, 50, 7]))
