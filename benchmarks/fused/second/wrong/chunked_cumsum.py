"""Chunked prefix sum. Mistake: the carry holds only the previous chunk's own total."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(x):
    return x.cumsum(-1)


def kernel(x):
    assert x.is_floating_point()
    out, carry = torch.empty_like(x), 0.0
    for start in range(0, x.shape[-1], 512):
        local = x[..., start : start + 512].float().cumsum(-1)
        out[..., start : start + 512] = local + carry
        carry = local[..., -1:]
    return out


def example():
    torch.manual_seed(0)
    return (torch.randn(4, 200),)


def witness():
    torch.manual_seed(1)
    return (torch.rand(2, 1100),)
