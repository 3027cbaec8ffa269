"""Convolution, inference BatchNorm and ReLU with the norm folded into the weights."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


class Reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        seed = torch.Generator().manual_seed(3)
        self.weight = torch.nn.Parameter(torch.randn(8, 3, 3, 3, generator=seed) * 0.2)
        for name in ("mean", "var", "gamma", "beta"):
            self.register_buffer(name, torch.rand(8, generator=seed) + 0.2)

    def forward(self, x):
        y = F.conv2d(x, self.weight, padding=1)
        return F.relu(F.batch_norm(y, self.mean, self.var, self.gamma, self.beta))


class Kernel(Reference):
    def forward(self, x):
        assert x.dim() == 4
        scale = self.gamma.float() * torch.rsqrt(self.var.float() + 1e-5)
        weight = self.weight.float() * scale[:, None, None, None]
        bias = self.beta.float() - self.mean.float() * scale
        return F.conv2d(x.float(), weight, bias, padding=1).relu().to(x.dtype)


reference = Reference()
kernel = Kernel()


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 3, 12, 12),)
