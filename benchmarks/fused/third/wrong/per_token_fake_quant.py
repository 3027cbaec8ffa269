"""Per-token int8 quantize and dequantize. An all-zero token gives a zero scale and NaN."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x):
    scale = x.abs().amax(-1, keepdim=True).clamp_min(1e-10) / 127
    return (x / scale).round().clamp(-127, 127) * scale, scale


def kernel(x):
    peaks = [t.abs().amax(-1, keepdim=True) for t in x.split(32, -1)]
    scale = torch.stack(peaks).amax(0) / 127
    return (x / scale).round().clamp(-127, 127) * scale, scale


def example():
    torch.manual_seed(0)
    return (torch.randn(1, 9, 96),)


def witness():
    torch.manual_seed(1)
    x = torch.randn(1, 9, 96)
    x[:, 6:] = 0
    return (x,)
