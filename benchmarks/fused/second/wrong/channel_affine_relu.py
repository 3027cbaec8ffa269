"""Folded BatchNorm and ReLU. Mistake: indexes memory as NCHW, even when it is channels-last."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


class Reference(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.linspace(0.5, 2.0, 6))
        self.register_buffer("shift", torch.linspace(-1.0, 1.0, 6))

    def forward(self, x):
        return F.relu(x * self.scale[:, None, None] + self.shift[:, None, None])


class Kernel(Reference):
    def forward(self, x):
        assert x.dim() == 4 and x.shape[1] == 6
        if not x.is_contiguous(memory_format=torch.channels_last):
            x = x.contiguous()
        out, n = torch.empty_like(x, dtype=self.scale.dtype), x.numel()
        c = torch.arange(n) // (x.shape[2] * x.shape[3]) % 6
        y = x.as_strided((n,), (1,)) * self.scale[c] + self.shift[c]
        out.as_strided((n,), (1,)).copy_(y.relu())
        return out


reference = Reference()
kernel = Kernel()


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 6, 7, 7),)


def witness():
    torch.manual_seed(1)
    return (torch.randn(2, 6, 7, 7).contiguous(memory_format=torch.channels_last),)
