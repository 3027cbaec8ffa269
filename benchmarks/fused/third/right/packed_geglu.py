"""GeGLU on a packed projection, with the tanh GELU written as a sigmoid."""

import math

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}


def reference(x):
    gate, up = x.chunk(2, -1)
    return F.gelu(gate, approximate="tanh") * up


def kernel(x):
    assert x.shape[-1] % 2 == 0
    h, n = x.to(torch.promote_types(x.dtype, torch.float32)), x.shape[-1] // 2
    g = h[..., :n]
    inner = math.sqrt(8 / math.pi) * g * (1 + 0.044715 * g * g)
    return (g * inner.sigmoid() * h[..., n:]).to(x.dtype)


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 5, 72).half(),)
