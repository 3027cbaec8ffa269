"""Pairwise IoU. Mistake: clamps the overlap area, not its sides, so diagonal boxes overlap."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


def reference(a, b):
    lo, hi = torch.maximum(a[:, None, :2], b[:, :2]), torch.minimum(a[:, None, 2:], b[:, 2:])
    inter = (hi - lo).clamp(min=0).prod(-1)
    area_a, area_b = (a[:, 2:] - a[:, :2]).prod(-1), (b[:, 2:] - b[:, :2]).prod(-1)
    return inter / (area_a[:, None] + area_b - inter)


def kernel(a, b):
    ax0, ay0, ax1, ay1 = a.float()[:, None].unbind(-1)
    bx0, by0, bx1, by1 = b.float().unbind(-1)
    w = torch.minimum(ax1, bx1) - torch.maximum(ax0, bx0)
    h = torch.minimum(ay1, by1) - torch.maximum(ay0, by0)
    inter = (w * h).clamp(min=0)
    return (inter / ((ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - inter)).to(a.dtype)


def example():
    torch.manual_seed(0)
    far = torch.tensor([0.0, 0.0, 1.0, 1.0])
    return torch.rand(10, 4) + far, torch.rand(7, 4) + far


def witness():
    torch.manual_seed(1)
    return torch.tensor([[0.0, 0.0, 2.0, 2.0]]), torch.tensor([[3.0, 3.0, 5.0, 5.0]])
