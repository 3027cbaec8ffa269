"""GEGLU. Mistake: returns its reusable workspace, so the next call overwrites the result.

The witness is wrong once another call of the same shape has been made.
"""

import math

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


class Reference(torch.nn.Module):
    def forward(self, gate, up):
        return F.gelu(gate) * up


class Kernel(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.workspace = torch.empty(0)

    def forward(self, gate, up):
        g = gate.float()
        y = 0.5 * g * (1 + torch.erf(g * math.sqrt(0.5))) * up.float()
        if self.workspace.shape != y.shape or self.workspace.dtype != gate.dtype:
            self.workspace = torch.empty(y.shape, dtype=gate.dtype)
        return self.workspace.copy_(y)


reference = Reference()
kernel = Kernel()


def example():
    torch.manual_seed(0)
    return torch.randn(8, 128), torch.randn(8, 128)


def witness():
    torch.manual_seed(1)
    return torch.rand(8, 128), torch.rand(8, 128)
