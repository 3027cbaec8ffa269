"""Bilinear resize. Mistake: the horizontal coordinates reuse the vertical scale."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(x, out_h, out_w):
    return F.interpolate(x, (out_h, out_w), mode="bilinear", align_corners=False)


def taps(count, scale, limit):
    src = ((torch.arange(count) + 0.5) * scale - 0.5).clamp(0, limit - 1)
    lo = src.long()
    return lo, (lo + 1).clamp(max=limit - 1), src - lo


def kernel(x, out_h, out_w):
    h, w = x.shape[-2:]
    scale = h / out_h
    y0, y1, fy = taps(out_h, scale, h)
    x0, x1, fx = taps(out_w, scale, w)
    rows = torch.lerp(x[:, :, y0].float(), x[:, :, y1].float(), fy[:, None])
    return torch.lerp(rows[..., x0], rows[..., x1], fx).to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(1, 3, 8, 12), 16, 24


def witness():
    torch.manual_seed(1)
    return torch.randn(1, 3, 8, 12), 16, 16
