"""Per-token int8 quantize and dequantize.

The scale has no floor, so an all-zero (padding) token gives NaN.
"""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(x):
    scale = x.abs().amax(-1, keepdim=True).clamp_min(1e-5) / 127
    return (x / scale).round().clamp(-127, 127) * scale


def kernel(x):
    peak = x.new_zeros((*x.shape[:-1], 1))
    for tile in x.split(64, dim=-1):
        peak = torch.maximum(peak, tile.abs().amax(-1, keepdim=True))
    scale = peak / 127
    return torch.cat(
        [(tile / scale).round().clamp(-127, 127) * scale for tile in x.split(64, dim=-1)], dim=-1
    )


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(24, 256, generator=g),)


def witness():
    (x,) = example()
    x[-1] = 0
    return (x,)
