"""Tanh GELU through the identity (1 + tanh(u)) / 2 = sigmoid(2u), which does not cancel for
negative inputs.
"""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


class FusedGelu(torch.nn.Module):
    def forward(self, x):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        return (wide * torch.sigmoid(1.5957691216057308 * wide * (1 + 0.044715 * wide * wide))).to(
            x.dtype
        )


reference = torch.nn.GELU(approximate="tanh")
kernel = FusedGelu()


def example():
    g = torch.Generator().manual_seed(0)
    return (2 * torch.randn(24, 200, generator=g),)
