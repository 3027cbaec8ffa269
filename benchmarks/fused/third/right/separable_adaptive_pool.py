"""Adaptive average pooling, done as a pass over rows and a pass over columns."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, height, width):
    return F.adaptive_avg_pool2d(x, (height, width))


def _pool(x, size, dim):
    n = x.shape[dim]
    spans = [(i * n // size, -(-(i + 1) * n // size)) for i in range(size)]
    return torch.stack([x.narrow(dim, lo, hi - lo).sum(dim) / (hi - lo) for lo, hi in spans], dim)


def kernel(x, height, width):
    assert x.dim() in (3, 4) and x.is_floating_point()
    assert isinstance(height, int) and isinstance(width, int) and height > 0 and width > 0
    h = x.to(torch.promote_types(x.dtype, torch.float32))
    return _pool(_pool(h, height, -2), width, -1).to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(2, 3, 17, 13), 5, 4
