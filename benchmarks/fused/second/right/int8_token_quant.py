"""Per-token int8 quantization that multiplies by the reciprocal scale."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-7}


def reference(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-8) / 127
    return (x.float() / scale).round().clamp(-127, 127).to(torch.int8), scale


def kernel(x):
    h = x.float()
    amax = h.abs().amax(-1, keepdim=True).clamp(min=1e-8)
    return (h * (127 / amax)).round().clamp(-127, 127).to(torch.int8), amax * (1 / 127)


def example():
    torch.manual_seed(0)
    return (torch.randn(8, 128),)
