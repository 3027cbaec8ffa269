"""Huber loss. Uses the smooth L1 formula, which differs by a factor of delta."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(pred, target, reduction="mean", delta=1.0):
    return F.huber_loss(pred, target, reduction=reduction, delta=delta)


def kernel(pred, target, reduction="mean", delta=1.0):
    d = (pred.float() - target.float()).abs()
    loss = torch.where(d < delta, 0.5 * d * d / delta, d - 0.5 * delta)
    if reduction == "none":
        return loss.to(pred.dtype)
    total = torch.stack([t.sum() for t in loss.flatten().split(128)]).sum()
    return (total / loss.numel() if reduction == "mean" else total).to(pred.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(30, 12), torch.randn(30, 12), "mean"


def witness():
    torch.manual_seed(1)
    return torch.randn(30, 12), torch.randn(30, 12), "mean", 0.25
