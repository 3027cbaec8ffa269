"""Pairwise box IoU.

The overlap area is clamped instead of its sides, so diagonally separated boxes overlap.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


def reference(a, b):
    area_a, area_b = (a[:, 2:] - a[:, :2]).prod(-1), (b[:, 2:] - b[:, :2]).prod(-1)
    sides = torch.minimum(a[:, None, 2:], b[:, 2:]) - torch.maximum(a[:, None, :2], b[:, :2])
    overlap = sides.clamp_min(0).prod(-1)
    return overlap / (area_a[:, None] + area_b - overlap)


def kernel(a, b):
    ax0, ay0, ax1, ay1 = a[:, None].unbind(-1)
    bx0, by0, bx1, by1 = b.unbind(-1)
    width = torch.minimum(ax1, bx1) - torch.maximum(ax0, bx0)
    height = torch.minimum(ay1, by1) - torch.maximum(ay0, by0)
    overlap = (width * height).clamp_min(0)
    return overlap / ((ax1 - ax0) * (ay1 - ay0) + (bx1 - bx0) * (by1 - by0) - overlap)


def example():
    g = torch.Generator().manual_seed(0)
    boxes = 50 * torch.rand(50, 4, generator=g)
    boxes[:, 2:] += 50
    return boxes[:20].clone(), boxes[20:].clone()


def witness():
    return torch.tensor([[0.0, 0.0, 10.0, 10.0]]), torch.tensor([[18.0, 18.0, 28.0, 28.0]])
