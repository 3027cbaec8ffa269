"""LayerNorm with blockwise Welford statistics."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


class Reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(0.5, 1.5, 160))
        self.bias = torch.nn.Parameter(torch.linspace(-0.3, 0.3, 160))

    def forward(self, x):
        return F.layer_norm(x, (160,), self.weight, self.bias)


class Kernel(Reference):
    def forward(self, x):
        assert x.shape[-1] == self.weight.numel()
        count, mean, m2 = 0, 0.0, 0.0
        for tile in x.float().split(64, -1):
            n, local = tile.shape[-1], tile.mean(-1, keepdim=True)
            delta = local - mean
            m2 = m2 + (tile - local).square().sum(-1, keepdim=True)
            m2 = m2 + delta * (delta * (count * n / (count + n)))
            count += n
            mean = mean + delta * (n / count)
        y = (x.float() - mean) * torch.rsqrt(m2 / count + 1e-5)
        return (y * self.weight.float() + self.bias.float()).to(x.dtype)


reference = Reference()
kernel = Kernel()


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 6, 160),)
