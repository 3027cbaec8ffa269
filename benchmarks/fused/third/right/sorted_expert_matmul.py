"""Mixture of linear experts, with tokens sorted by expert and scattered back."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(x, experts, ids, gates):
    return (torch.einsum("td,tkdf->tkf", x, experts[ids]) * gates[..., None]).sum(1)


def kernel(x, experts, ids, gates):
    assert ids.shape == gates.shape and len(ids) == len(x) and x.dtype == gates.dtype
    assert x.shape[1] == experts.shape[1] and bool((ids >= 0).all())
    dt = torch.promote_types(x.dtype, torch.float32)
    flat, out = ids.flatten(), torch.zeros(len(x), experts.shape[2], dtype=dt)
    counts = flat.bincount(minlength=len(experts)).tolist()
    for e, slots in enumerate(flat.argsort(stable=True).split(counts)):
        rows = slots // ids.shape[1]
        y = x[rows].to(dt) @ experts[e].to(dt)
        out.index_add_(0, rows, y * gates.flatten()[slots, None])
    return out.to(x.dtype)


def example():
    torch.manual_seed(0)
    gates, ids = torch.randn(13, 4).softmax(-1).topk(2)
    return torch.randn(13, 20), torch.randn(4, 20, 10), ids, gates
