"""Linear layer. Mistake: the split-K path for long K drops the K % 4 remainder."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(x, weight, bias):
    return F.linear(x, weight, bias)


def kernel(x, weight, bias):
    k = x.shape[-1]
    splits = 4 if k >= 512 else 1
    step, acc = k // splits, bias.float()
    for s in range(splits):
        part = slice(s * step, (s + 1) * step)
        acc = acc + x[..., part].float() @ weight[:, part].float().T
    return acc.to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(8, 70), torch.randn(24, 70), torch.randn(24)


def witness():
    torch.manual_seed(1)
    return torch.randn(8, 515), torch.randn(24, 515), torch.randn(24)
