"""Clips a gradient in place to a maximum norm and returns the norm before clipping."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(grad, max_norm):
    norm = torch.linalg.vector_norm(grad)
    grad.mul_((max_norm / (norm + 1e-6)).clamp_max(1))
    return norm


def kernel(grad, max_norm):
    assert grad.is_floating_point() and max_norm > 0
    h = grad.to(torch.promote_types(grad.dtype, torch.float32))
    norm = torch.stack([t.square().sum() for t in h.reshape(-1).split(128)]).sum().sqrt()
    grad.copy_(h / ((norm + 1e-6) / max_norm).clamp_min(1))
    return norm.to(grad.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(23, 31), 1.0
