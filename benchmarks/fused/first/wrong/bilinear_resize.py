"""Bilinear resize.

The source coordinate is not clamped at 0, so upscaling extrapolates at the top and left.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, height, width):
    return F.interpolate(x, size=(height, width), mode="bilinear", align_corners=False)


def _resize_axis(x, dim, size):
    n = x.shape[dim]
    source = (torch.arange(size, dtype=x.dtype) + 0.5) * (n / size) - 0.5
    low = source.long()
    high = (low + 1).clamp_max(n - 1)
    weight = source - low
    x = x.movedim(dim, -1)
    return (x[..., low] * (1 - weight) + x[..., high] * weight).movedim(-1, dim)


def kernel(x, height, width):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return _resize_axis(_resize_axis(wide, 3, width), 2, height).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.rand(2, 3, 48, 64, generator=g), 32, 32


def witness():
    return example()[0], 96, 128
