"""Linear layer and ReLU, accumulated over K tiles in at least float32 with the bias added in the
epilogue.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
BLOCK_K = 32


class LinearRelu(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        g = torch.Generator().manual_seed(0)
        self.weight = torch.nn.Parameter(torch.randn(outputs, inputs, generator=g) / inputs**0.5)
        self.bias = torch.nn.Parameter(0.1 * torch.randn(outputs, generator=g))

    def forward(self, x):
        return F.relu(F.linear(x, self.weight, self.bias))


class FusedLinearRelu(LinearRelu):
    def forward(self, x):
        acc = torch.promote_types(x.dtype, torch.float32)
        tiles = zip(x.split(BLOCK_K, dim=-1), self.weight.split(BLOCK_K, dim=-1), strict=False)
        total = sum(a.to(acc) @ w.to(acc).t() for a, w in tiles)
        return F.relu(total + self.bias.to(acc)).to(x.dtype)


reference = LinearRelu(144, 56)
kernel = FusedLinearRelu(144, 56)


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(20, 144, generator=g),)
