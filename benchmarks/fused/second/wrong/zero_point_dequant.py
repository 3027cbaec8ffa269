"""Per-channel dequantization. Mistake: the zero point is subtracted in int8 and wraps."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(q, zero, scale):
    return (q.float() - zero.float()[:, None]) * scale[:, None]


def kernel(q, zero, scale):
    out = torch.empty(q.shape)
    for c in range(0, q.shape[1], 64):
        out[:, c : c + 64] = (q[:, c : c + 64] - zero[:, None]).float() * scale[:, None]
    return out


def example():
    torch.manual_seed(0)
    q = torch.randint(-100, 100, (16, 96), dtype=torch.int8)
    return q, torch.randint(-8, 8, (16,), dtype=torch.int8), torch.rand(16) * 0.1


def witness():
    q, zero, scale = example()
    return q, torch.full_like(zero, -128), scale
