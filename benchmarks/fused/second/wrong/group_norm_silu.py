"""GroupNorm and SiLU. Mistake: E[x^2] - E[x]^2 cancels when the mean is large."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


class Reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(0.5, 1.5, 16))
        self.bias = torch.nn.Parameter(torch.linspace(-0.2, 0.2, 16))

    def forward(self, x):
        return F.silu(F.group_norm(x, 4, self.weight, self.bias))


class Kernel(Reference):
    def forward(self, x):
        g = x.float().reshape(len(x), 4, -1)
        mean = g.mean(-1, keepdim=True)
        var = ((g * g).mean(-1, keepdim=True) - mean * mean).clamp(min=0)
        y = ((g - mean) * torch.rsqrt(var + 1e-5)).reshape(len(x), 16, -1)
        y = y * self.weight[:, None] + self.bias[:, None]
        return (y * y.sigmoid()).reshape(x.shape).to(x.dtype)


reference = Reference()
kernel = Kernel()


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 16, 8, 8),)


def witness():
    torch.manual_seed(1)
    return (torch.randn(2, 16, 8, 8) + 2000,)
