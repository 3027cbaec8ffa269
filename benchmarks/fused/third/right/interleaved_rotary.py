"""Interleaved rotary embedding from cached cosines and sines."""

import torch

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}


def reference(x, cos, sin, positions):
    c, s = (t[positions][:, None].repeat_interleave(2, -1) for t in (cos, sin))
    return x * c + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * s


def kernel(x, cos, sin, positions):
    assert x.dtype == cos.dtype == sin.dtype and x.dim() == 3
    assert positions.shape == x.shape[:1] and x.shape[2] == 2 * cos.shape[1]
    dt = torch.promote_types(x.dtype, torch.float32)
    c, s = cos[positions, None].to(dt), sin[positions, None].to(dt)
    a, b, out = x[..., ::2].to(dt), x[..., 1::2].to(dt), x.new_empty(x.shape)
    out[..., ::2] = a * c - b * s
    out[..., 1::2] = b * c + a * s
    return out


def example():
    torch.manual_seed(0)
    angle = torch.arange(64)[:, None] * 10000 ** (-torch.arange(8) / 8)
    x = torch.randn(11, 3, 16).half()
    return x, angle.cos().half(), angle.sin().half(), torch.randint(64, (11,))
