"""SwiGLU on a packed projection, computed in float32 with exp2."""

import math

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 2e-2, "atol": 1e-2}


def reference(x):
    gate, up = x.chunk(2, -1)
    return F.silu(gate) * up


def kernel(x):
    assert x.shape[-1] % 2 == 0
    half = x.shape[-1] // 2
    gate, up = x[..., :half].float(), x[..., half:].float()
    return (gate * (1 + torch.exp2(gate * -math.log2(math.e))).reciprocal() * up).to(x.dtype)


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 5, 128).bfloat16(),)
