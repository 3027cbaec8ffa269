"""Rotary embedding at given positions. Positions are rounded to the activation dtype."""

import math

import torch

TOLERANCE = {"rtol": 2e-2, "atol": 2e-2}


def reference(x, positions, base=10000.0):
    d = x.shape[-1]
    angle = positions.float()[:, None, None] * base ** (-torch.arange(0, d, 2) / d)
    a, b = x.float().chunk(2, -1)
    cos, sin = angle.cos(), angle.sin()
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)


def kernel(x, positions, base=10000.0):
    h = x.shape[-1] // 2
    freq = torch.exp(torch.arange(h) * (-math.log(base) / h))
    angle = positions.to(x.dtype)[:, None, None] * freq
    out = torch.empty_like(x)
    out[..., :h] = x[..., :h] * angle.cos() - x[..., h:] * angle.sin()
    out[..., h:] = x[..., h:] * angle.cos() + x[..., :h] * angle.sin()
    return out


def example():
    torch.manual_seed(0)
    return torch.randn(32, 4, 32).bfloat16(), torch.arange(32)


def witness():
    torch.manual_seed(1)
    return torch.randn(32, 4, 32).bfloat16(), torch.arange(2000, 2032)
