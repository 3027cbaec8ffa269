"""3x3 max pooling. Mistake: out-of-bounds loads give 0 instead of -inf."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-6, "atol": 1e-6}


def reference(x):
    return F.max_pool2d(x, 3, stride=2, padding=1)


def kernel(x):
    h, w = x.shape[-2:]
    padded = F.pad(x, (1, 1, 1, 1))
    out = padded[..., 1 : h + 1 : 2, 1 : w + 1 : 2]
    for i in range(3):
        for j in range(3):
            out = torch.maximum(out, padded[..., i : i + h : 2, j : j + w : 2])
    return out


def example():
    torch.manual_seed(0)
    return (torch.rand(2, 4, 14, 14),)


def witness():
    torch.manual_seed(1)
    return (torch.randn(2, 4, 14, 14) - 2,)
