"""Average pooling. Mistake: in ceil mode an overhanging window is divided by the full area."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, size, ceil_mode):
    return F.avg_pool2d(x, size, ceil_mode=ceil_mode)


def kernel(x, size, ceil_mode):
    h, w = x.shape[-2:]
    extra = size - 1 if ceil_mode else 0
    oh, ow = (h + extra) // size, (w + extra) // size
    tiles = F.pad(x.float(), (0, ow * size - w, 0, oh * size - h))
    tiles = tiles.reshape(*x.shape[:-2], oh, size, ow, size)
    return (tiles.sum((-3, -1)) / (size * size)).to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(2, 3, 16, 16), 2, False


def witness():
    torch.manual_seed(1)
    return torch.randn(2, 3, 15, 16), 2, True
