"""In-place AdamW with the bias corrections folded into the step size and epsilon."""

import math

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(p, g, m, v, step, lr, beta1, beta2, eps, decay):
    p.mul_(1 - lr * decay)
    m.mul_(beta1).add_(g, alpha=1 - beta1)
    v.mul_(beta2).addcmul_(g, g, value=1 - beta2)
    return p.sub_(lr * (m / (1 - beta1**step)) / ((v / (1 - beta2**step)).sqrt() + eps))


def kernel(p, g, m, v, step, lr, beta1, beta2, eps, decay):
    assert step >= 1 and 0 <= beta1 < 1 and 0 <= beta2 < 1
    assert p.shape == g.shape == m.shape == v.shape and m.dtype == v.dtype == torch.float32
    root, grad = math.sqrt(1 - beta2**step), g.float()
    m.copy_(beta1 * m + (1 - beta1) * grad)
    v.copy_(beta2 * v + (1 - beta2) * grad * grad)
    update = m * (lr * root / (1 - beta1**step)) / (v.sqrt() + eps * root)
    return p.copy_(p.float() * (1 - lr * decay) - update)


def example():
    torch.manual_seed(0)
    tensors = torch.randn(256), torch.randn(256), torch.randn(256) * 0.1, torch.rand(256)
    return (*tensors, 5, 1e-3, 0.9, 0.999, 1e-8, 0.01)
