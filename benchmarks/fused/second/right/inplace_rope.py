"""In-place rotary embedding with float32 arithmetic and a single rounding."""

import torch

TOLERANCE = {"rtol": 1e-2, "atol": 4e-3}


def reference(x, cos, sin):
    a, b = x.chunk(2, -1)
    return x.copy_(torch.cat([a * cos - b * sin, b * cos + a * sin], -1))


def kernel(x, cos, sin):
    assert x.dim() == 3 and x.shape[-1] % 2 == 0
    half = x.shape[-1] // 2
    assert cos.shape == sin.shape == (x.shape[1], half)
    c, s = cos.float(), sin.float()
    for head in x:
        a, b = head[:, :half].float(), head[:, half:].float()
        head[:, :half], head[:, half:] = a * c - b * s, b * c + a * s
    return x


def example():
    torch.manual_seed(0)
    angle = torch.arange(12)[:, None] * 10000.0 ** (-torch.arange(16) / 16)
    return torch.randn(4, 12, 32).half(), angle.cos().half(), angle.sin().half()
