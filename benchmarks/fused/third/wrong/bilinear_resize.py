"""Bilinear resize. Negative source coordinates are not clamped, so upsampling extrapolates."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(x, height, width):
    return F.interpolate(x, (height, width), mode="bilinear", align_corners=False)


def _taps(n, m):
    src = (torch.arange(m) + 0.5) * (n / m) - 0.5
    lo = src.long()
    return lo, (lo + 1).clamp_max(n - 1), src - lo


def kernel(x, height, width):
    y0, y1, fy = _taps(x.shape[2], height)
    x0, x1, fx = _taps(x.shape[3], width)
    rows = x[:, :, y0] * (1 - fy[:, None]) + x[:, :, y1] * fy[:, None]
    return (rows[..., x0] * (1 - fx) + rows[..., x1] * fx).to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.rand(1, 3, 32, 40), 14, 18


def witness():
    torch.manual_seed(1)
    return torch.rand(1, 3, 8, 10), 16, 20
