"""In-place norm clipping from float32 block partials; returns the norm too."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(grad, max_norm):
    norm = grad.float().norm()
    return grad.mul_((max_norm / (norm + 1e-6)).clamp(max=1.0)), norm


def kernel(grad, max_norm):
    assert max_norm > 0
    total = torch.zeros(())
    for tile in grad.reshape(-1).split(256):
        total += tile.float().square().sum()
    norm = total.sqrt()
    factor = (max_norm * (norm + 1e-6).reciprocal()).clamp(max=1.0)
    return grad.copy_(grad.float() * factor), norm


def example():
    torch.manual_seed(0)
    return torch.randn(30, 40), 1.0
