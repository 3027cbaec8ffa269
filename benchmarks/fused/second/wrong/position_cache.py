"""Adds sinusoidal positions. Mistake: the table cache key leaves out the start position.

The witness is wrong after an earlier call of the same shape, such as the example.
"""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


def table(start, n, d):
    i = torch.arange(d)
    angle = torch.arange(start, start + n)[:, None] * 10000.0 ** (-(i // 2 * 2) / d)
    return torch.where(i % 2 == 0, angle.sin(), angle.cos())


class Reference(torch.nn.Module):
    def forward(self, x, start):
        return x + table(start, *x.shape[-2:]).to(x.dtype)


class Kernel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.key = self.cached = None

    def forward(self, x, start):
        key = x.shape[-2:], x.dtype
        if key != self.key:
            self.key, self.cached = key, table(start, *x.shape[-2:]).to(x.dtype)
        return x + self.cached


reference = Reference()
kernel = Kernel()


def example():
    torch.manual_seed(0)
    return torch.randn(2, 8, 32), 0


def witness():
    torch.manual_seed(1)
    return torch.randn(2, 8, 32), 8
