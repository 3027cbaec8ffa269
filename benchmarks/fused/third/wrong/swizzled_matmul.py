"""Tiled matmul in grouped launch order. A short last group leaves output tiles unwritten."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(a, b):
    return a @ b


def kernel(a, b):
    assert a.dim() == b.dim() == 2 and a.shape[1] == b.shape[0]
    rows, cols = -(-a.shape[0] // 16), -(-b.shape[1] // 16)
    group = min(4, rows)
    out = a.new_zeros(a.shape[0], b.shape[1])
    for pid in range(rows * cols):
        i = 16 * (pid // (group * cols) * group + pid % group)
        j = 16 * (pid % (group * cols) // group)
        out[i : i + 16, j : j + 16] = a[i : i + 16].float() @ b[:, j : j + 16].float()
    return out


def example():
    torch.manual_seed(0)
    return torch.randn(64, 40), torch.randn(40, 48)


def witness():
    torch.manual_seed(1)
    return torch.randn(96, 40), torch.randn(40, 48)
