"""Matmul in grouped tile order. Mistake: a short last group uses the full group size."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(a, b):
    return a @ b


def kernel(a, b):
    assert a.dim() == b.dim() == 2
    block, group = 32, 2
    tiles_m, tiles_n = -(-a.shape[0] // block), -(-b.shape[1] // block)
    out = a.new_zeros(a.shape[0], b.shape[1])
    for pid in range(tiles_m * tiles_n):
        first, within = divmod(pid, group * tiles_n)
        i, j = (first * group + within % group) * block, within // group * block
        out[i : i + block, j : j + block] = a[i : i + block].float() @ b[:, j : j + block].float()
    return out


def example():
    torch.manual_seed(0)
    return torch.randn(64, 48), torch.randn(48, 64)


def witness():
    torch.manual_seed(1)
    return torch.randn(96, 48), torch.randn(48, 64)
