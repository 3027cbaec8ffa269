"""In-place AdamW step with the bias corrections folded into scalars."""

import math

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(p, g, m, v, step, lr=1e-3, wd=0.01, eps=1e-8):
    p.mul_(1 - lr * wd)
    m.mul_(0.9).add_(g, alpha=0.1)
    v.mul_(0.999).addcmul_(g, g, value=0.001)
    p.sub_(lr * (m / (1 - 0.9**step)) / ((v / (1 - 0.999**step)).sqrt() + eps))
    return p


def kernel(p, g, m, v, step, lr=1e-3, wd=0.01, eps=1e-8):
    assert step >= 1
    assert m.dtype == v.dtype == p.dtype and p.dtype in (torch.float32, torch.float64)
    g, root = g.to(p.dtype), math.sqrt(1 - 0.999**step)
    m.copy_(m + 0.1 * (g - m))
    v.copy_(0.999 * v + 0.001 * g * g)
    return p.copy_(p - lr * wd * p - lr * root / (1 - 0.9**step) * m / (v.sqrt() + eps * root))


def example():
    torch.manual_seed(0)
    return torch.randn(9, 33), torch.randn(9, 33), torch.randn(9, 33), torch.rand(9, 33), 7
