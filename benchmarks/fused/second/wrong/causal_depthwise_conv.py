"""Causal depthwise convolution. Mistake: the tile halo ignores the dilation."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


class Reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(32.0).cos().view(8, 1, 4))

    def forward(self, x, dilation):
        return F.conv1d(F.pad(x, (3 * dilation, 0)), self.weight, groups=8, dilation=dilation)


class Kernel(Reference):
    def forward(self, x, dilation):
        out = torch.empty_like(x)
        for start in range(0, x.shape[-1], 64):
            n, halo = min(64, x.shape[-1] - start), min(start, 3)
            tile = F.pad(x[..., start - halo : start + n].float(), (3 * dilation - halo, 0))
            out[..., start : start + n] = sum(
                tile[..., j * dilation : j * dilation + n] * self.weight[:, :, j] for j in range(4)
            )
        return out


reference = Reference()
kernel = Kernel()


def example():
    torch.manual_seed(0)
    return torch.randn(2, 8, 40), 1


def witness():
    torch.manual_seed(1)
    return torch.randn(2, 8, 100), 2
