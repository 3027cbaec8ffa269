"""Elementwise binary cross entropy on logits, with an optional positive weight."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


def reference(logits, target, pos_weight=None):
    return F.binary_cross_entropy_with_logits(
        logits, target, pos_weight=pos_weight, reduction="none"
    )


def kernel(logits, target, pos_weight=None):
    assert logits.shape == target.shape and logits.dtype == target.dtype
    dt = torch.promote_types(logits.dtype, torch.float32)
    x, y = logits.to(dt), target.to(dt)
    tail = (-x.abs()).exp().log1p()
    pos = y if pos_weight is None else y * pos_weight
    loss = pos * ((-x).clamp_min(0) + tail) + (1 - y) * (x.clamp_min(0) + tail)
    return loss.to(logits.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(21, 5), torch.randint(2, (21, 5)).float(), torch.rand(5) + 0.5
