"""Layer norm with one block per row. The padded lanes are counted in the variance."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def kernel(x, weight, bias, eps=1e-5):
    n = x.shape[-1]
    row = F.pad(x.float(), (0, (1 << (n - 1).bit_length()) - n))
    centered = row - row.sum(-1, keepdim=True) / n
    rstd = (centered.square().sum(-1, keepdim=True) / n + eps).rsqrt()
    return (centered[..., :n] * rstd * weight + bias).to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(2, 7, 128), torch.randn(128), torch.randn(128)


def witness():
    torch.manual_seed(1)
    return torch.randn(2, 7, 80) + 2, torch.randn(80), torch.randn(80)
