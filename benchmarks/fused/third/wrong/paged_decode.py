"""Decode attention over a paged cache. A last page that is exactly full is treated as empty."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(q, k_pages, v_pages, table, lengths):
    k, v = k_pages[table].flatten(1, 2), v_pages[table].flatten(1, 2)
    s = torch.einsum("bd,btd->bt", q, k) * q.shape[-1] ** -0.5
    s = s.masked_fill(torch.arange(k.shape[1]) >= lengths[:, None], -torch.inf)
    return torch.einsum("bt,btd->bd", s.softmax(-1), v)


def kernel(q, k_pages, v_pages, table, lengths):
    page, out = k_pages.shape[1], torch.empty_like(q)
    for b, n in enumerate(lengths.tolist()):
        ids = table[b, : -(-n // page)]
        s = (k_pages[ids].float() * q[b]).sum(-1) * q.shape[-1] ** -0.5
        s[-1, n % page :] = -torch.inf
        p = (s - s.max()).exp()
        out[b] = (p[..., None] * v_pages[ids]).sum((0, 1)) / p.sum()
    return out


def example():
    torch.manual_seed(0)
    table = torch.randperm(12).view(3, 4)
    return (torch.randn(3, 8), *torch.randn(2, 12, 16, 8), table, torch.tensor([37, 5, 58]))


def witness():
    torch.manual_seed(1)
    return (*example()[:4], torch.tensor([32, 5, 64]))
