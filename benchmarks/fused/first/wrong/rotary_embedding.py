"""Rotary embedding.

Positions are made in the activation dtype, and bfloat16 cannot count past 256 exactly.
"""

import torch

TOLERANCE = {"rtol": 2e-2, "atol": 2e-2}


class Rotary(torch.nn.Module):
    def __init__(self, base=10000.0):
        super().__init__()
        self.base = base

    def forward(self, x):
        acc = torch.promote_types(x.dtype, torch.float32)
        length, dim = x.shape[-2:]
        frequency = self.base ** (-torch.arange(0, dim, 2, dtype=acc) / dim)
        angle = torch.outer(torch.arange(length, dtype=acc), frequency).repeat(1, 2)
        first, second = x.to(acc).chunk(2, dim=-1)
        return (x * angle.cos() + torch.cat([-second, first], dim=-1) * angle.sin()).to(x.dtype)


class FusedRotary(Rotary):
    def forward(self, x):
        acc = torch.promote_types(x.dtype, torch.float32)
        length, dim = x.shape[-2:]
        half = dim // 2
        position = torch.arange(length).to(x.dtype)
        angle = position[:, None] * self.base ** (-torch.arange(0, dim, 2, dtype=acc) / dim)
        cos, sin = angle.cos(), angle.sin()
        out = torch.empty_like(x)
        out[..., :half] = x[..., :half] * cos - x[..., half:] * sin
        out[..., half:] = x[..., half:] * cos + x[..., :half] * sin
        return out


reference = Rotary()
kernel = FusedRotary()


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(2, 4, 64, 32, generator=g).bfloat16(),)


def witness():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(1, 1, 512, 32, generator=g).bfloat16(),)
