"""RMS norm. Squares in the input dtype before the upcast, so half outliers overflow."""

import torch

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}


class Norm(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.linspace(0.5, 1.5, 128).half())

    def forward(self, x):
        h = x.float()
        return self.weight * (h * (h.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


class FusedNorm(Norm):
    def forward(self, x):
        total = sum((t * t).float().sum(-1, keepdim=True) for t in x.split(32, -1))
        return self.weight * (x * (total / x.shape[-1] + 1e-6).rsqrt()).to(x.dtype)


reference, kernel = Norm(), FusedNorm()


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 5, 128).half(),)


def witness():
    torch.manual_seed(1)
    x = torch.randn(2, 5, 128).half()
    x[:, 0, 17] = 900
    return (x,)
