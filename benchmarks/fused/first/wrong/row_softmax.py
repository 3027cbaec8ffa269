"""Softmax over rows padded to a power of two.

The padding lanes load 0 instead of -inf, so they join the sum.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


def reference(x):
    return torch.softmax(x, dim=-1)


def kernel(x):
    n = x.shape[-1]
    block = 1 << max(n - 1, 0).bit_length()
    row = F.pad(x.to(torch.promote_types(x.dtype, torch.float32)), (0, block - n), value=0.0)
    numerator = torch.exp(row - row.amax(-1, keepdim=True))
    return (numerator / numerator.sum(-1, keepdim=True))[..., :n].to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(16, 256, generator=g),)


def witness():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(4, 10, generator=g),)
