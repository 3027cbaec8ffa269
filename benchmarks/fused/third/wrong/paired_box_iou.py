"""IoU of paired xyxy boxes. Clamps the area, not each side, so diagonal boxes overlap."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


def reference(a, b):
    sides = torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2])
    inter = sides.clamp_min(0).prod(1)
    return inter / ((a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - inter)


def kernel(a, b):
    ax, ay, ar, ab = a.float().unbind(1)
    bx, by, br, bb = b.float().unbind(1)
    inter = ((ar.minimum(br) - ax.maximum(bx)) * (ab.minimum(bb) - ay.maximum(by))).clamp_min(0)
    return (inter / ((ar - ax) * (ab - ay) + (br - bx) * (bb - by) - inter)).to(a.dtype)


def example():
    torch.manual_seed(0)
    corner = torch.rand(20, 2) * 100
    boxes = torch.cat([corner, corner + 20 + torch.rand(20, 2) * 30], 1)
    return boxes, boxes + torch.randn(20, 4) * 2


def witness():
    torch.manual_seed(1)
    return torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([[18.0, 18, 30, 30]])
