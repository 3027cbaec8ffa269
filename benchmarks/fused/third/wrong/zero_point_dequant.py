"""Per-channel affine int8 dequantization. The zero point is subtracted in int8 and wraps."""

import torch

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}


def reference(q, scale, zero):
    return (q.float() - zero.float()[:, None]) * scale[:, None]


def kernel(q, scale, zero):
    assert q.dtype == zero.dtype == torch.int8
    tiles = [(t - zero[:, None]).float() * scale[:, None] for t in q.split(32, 1)]
    return torch.cat(tiles, 1)


def example():
    torch.manual_seed(0)
    q = torch.randint(-100, 100, (8, 64), dtype=torch.int8)
    return q, torch.rand(8) * 0.1, torch.randint(-8, 8, (8,), dtype=torch.int8)


def witness():
    torch.manual_seed(1)
    q = torch.randint(-128, 128, (8, 64), dtype=torch.int8)
    return q, torch.rand(8) * 0.1, torch.full((8,), -128, dtype=torch.int8)
