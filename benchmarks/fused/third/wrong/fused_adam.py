"""In-place Adam step. Adds eps before the bias correction of the second moment."""

import math

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(p, g, m, v, step, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8):
    m.mul_(b1).add_(g, alpha=1 - b1)
    v.mul_(b2).addcmul_(g, g, value=1 - b2)
    p.sub_(lr * (m / (1 - b1**step)) / ((v / (1 - b2**step)).sqrt() + eps))
    return p


def kernel(p, g, m, v, step, lr=1e-3, b1=0.9, b2=0.999, eps=1e-8):
    size = lr * math.sqrt(1 - b2**step) / (1 - b1**step)
    m1 = b1 * m.float() + (1 - b1) * g.float()
    v1 = b2 * v.float() + (1 - b2) * g.float().square()
    m.copy_(m1)
    v.copy_(v1)
    return p.copy_(p.float() - size * m1 / (v1.sqrt() + eps))


def example():
    torch.manual_seed(0)
    return torch.randn(300), torch.randn(300), torch.randn(300) * 0.1, torch.rand(300), 10


def witness():
    torch.manual_seed(1)
    return torch.randn(300) * 0.02, torch.randn(300) * 1e-7, torch.zeros(300), torch.zeros(300), 1
