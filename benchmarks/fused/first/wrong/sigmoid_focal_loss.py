"""Sigmoid focal loss.

It selects on target > 0.5 as if labels were binary, so soft labels are weighted wrongly.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


def reference(logits, target, alpha, gamma):
    p = torch.sigmoid(logits)
    entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    p_t = p * target + (1 - p) * (1 - target)
    return (alpha * target + (1 - alpha) * (1 - target)) * (1 - p_t) ** gamma * entropy


def kernel(logits, target, alpha, gamma):
    acc = torch.promote_types(logits.dtype, torch.float32)
    x, t = logits.to(acc), target.to(acc)
    entropy = x.clamp_min(0) - x * t + torch.log1p(torch.exp(-x.abs()))
    miss = torch.sigmoid(torch.where(t > 0.5, -x, x))
    return ((alpha * t + (1 - alpha) * (1 - t)) * miss**gamma * entropy).to(logits.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return (
        torch.randn(64, 20, generator=g),
        (torch.rand(64, 20, generator=g) < 0.2).float(),
        0.25,
        2.0,
    )


def witness():
    logits, target, alpha, gamma = example()
    return logits, 0.8 * target + 0.1, alpha, gamma
