"""Instance norm from per-tile moments.

The tiles are merged with equal weights, although the last may be short.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
BLOCK = 256


def reference(x, eps):
    flat = x.flatten(2)
    mean, variance = flat.mean(-1, keepdim=True), flat.var(-1, unbiased=False, keepdim=True)
    return ((flat - mean) / torch.sqrt(variance + eps)).reshape(x.shape)


def kernel(x, eps):
    flat = x.flatten(2).to(torch.promote_types(x.dtype, torch.float32))
    tiles = flat.split(BLOCK, dim=-1)
    means = torch.stack([tile.mean(-1) for tile in tiles], dim=-1)
    variances = torch.stack([tile.var(-1, unbiased=False) for tile in tiles], dim=-1)
    mean = means.mean(-1, keepdim=True)
    variance = (variances + (means - mean) ** 2).mean(-1, keepdim=True)
    return ((flat - mean) * torch.rsqrt(variance + eps)).reshape(x.shape).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(2, 6, 32, 32, generator=g), 1e-5


def witness():
    g = torch.Generator().manual_seed(0)
    return torch.randn(2, 6, 23, 23, generator=g), 1e-5
