"""Bias and tanh-GELU, using 0.5 * (1 + tanh(u)) = sigmoid(2u)."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, bias):
    return F.gelu(x + bias, approximate="tanh")


def kernel(x, bias):
    assert x.dtype == bias.dtype and x.is_floating_point()
    h = x.float() + bias.float()
    u = h * (1.5957691216057308 + 0.07135481627260025 * h * h)
    return (h / (1 + torch.exp(-u))).to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(12, 96), torch.randn(96)
