"""Tanh GELU.

The tanh is (e - 1) / (e + 1) with e = exp(2u), which is inf / inf for inputs above about 10.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


class FusedGelu(torch.nn.Module):
    def forward(self, x):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        e = torch.exp(2 * 0.7978845608028654 * (wide + 0.044715 * wide**3))
        return (0.5 * wide * (1 + (e - 1) / (e + 1))).to(x.dtype)


reference = torch.nn.GELU(approximate="tanh")
kernel = FusedGelu()


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(4, 16, 128, generator=g),)


def witness():
    return (torch.linspace(-15, 15, 31),)
