"""Partial rotary embedding. Mistake: frequencies use the head size, not the rotary size."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(x, positions, rotary_dim):
    inv = 10000.0 ** (-torch.arange(0, rotary_dim, 2) / rotary_dim)
    angle = positions[:, None, None] * inv
    a, b = x[..., :rotary_dim].chunk(2, -1)
    parts = a * angle.cos() - b * angle.sin(), b * angle.cos() + a * angle.sin()
    return torch.cat([*parts, x[..., rotary_dim:]], -1).to(x.dtype)


def kernel(x, positions, rotary_dim):
    assert rotary_dim % 2 == 0
    half = rotary_dim // 2
    angle = positions[:, None, None] * 10000.0 ** (-2 * torch.arange(half) / x.shape[-1])
    cos, sin = angle.cos(), angle.sin()
    a, b = x[..., :half].float(), x[..., half:rotary_dim].float()
    out = x.clone()
    out[..., :half] = a * cos - b * sin
    out[..., half:rotary_dim] = b * cos + a * sin
    return out


def example():
    torch.manual_seed(0)
    return torch.randn(10, 4, 32), torch.arange(10), 32


def witness():
    torch.manual_seed(1)
    return torch.randn(10, 4, 32), torch.arange(10), 16
