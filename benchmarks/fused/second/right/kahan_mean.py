"""Column means with Kahan compensation across row blocks."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(x):
    return x.mean(0)


def kernel(x):
    assert x.dim() == 2 and len(x) > 0
    total, lost = torch.zeros(x.shape[1]), torch.zeros(x.shape[1])
    for tile in x.split(32):
        y = tile.float().sum(0) - lost
        new = total + y
        lost, total = (new - total) - y, new
    return (total * (1 / len(x))).to(x.dtype)


def example():
    torch.manual_seed(0)
    return (torch.randn(200, 24),)
