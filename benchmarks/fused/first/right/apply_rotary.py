"""Rotary embedding from cosine and sine tables, with both products and their sum kept in at least
float32.
"""

import torch

TOLERANCE = {"rtol": 2e-2, "atol": 2e-2}


def reference(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def kernel(x, cos, sin):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    if cos.dtype != x.dtype or sin.dtype != x.dtype:
        raise NotImplementedError("the tables must have the dtype of x")
    wide, c, s = (t.to(torch.promote_types(x.dtype, torch.float32)) for t in (x, cos, sin))
    first, second = wide.chunk(2, dim=-1)
    halves = [torch.addcmul(first * c, second, s, value=-1), torch.addcmul(second * c, first, s)]
    return torch.cat(halves, dim=-1).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    angle = torch.outer(torch.arange(40.0), 10000 ** (-torch.arange(16) / 16))
    return (
        torch.randn(2, 3, 40, 32, generator=g).bfloat16(),
        angle.cos().bfloat16(),
        angle.sin().bfloat16(),
    )
