"""Depthwise causal convolution with SiLU.

The left halo is width - 1 whatever the dilation, so taps see ahead.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, weight, dilation):
    padded = F.pad(x, ((weight.shape[1] - 1) * dilation, 0))
    return F.silu(F.conv1d(padded, weight[:, None], dilation=dilation, groups=weight.shape[0]))


def kernel(x, weight, dilation):
    acc = torch.promote_types(x.dtype, torch.float32)
    length, width = x.shape[-1], weight.shape[1]
    out = torch.zeros_like(x, dtype=acc)
    for tap in range(width):
        source = torch.arange(length) - (width - 1) + tap * dilation
        inside = (source >= 0) & (source < length)
        out += (
            torch.where(inside, x[..., source.clamp(0, length - 1)], 0).to(acc)
            * weight[:, tap, None]
        )
    return F.silu(out).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(2, 16, 60, generator=g), torch.randn(16, 4, generator=g), 1


def witness():
    return (*example()[:2], 2)
