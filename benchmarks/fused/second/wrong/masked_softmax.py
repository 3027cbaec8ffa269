"""Online masked softmax. Mistake: a fully masked first block gives exp(-inf + inf) = NaN."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


def reference(x, keep):
    return x.masked_fill(~keep, float("-inf")).softmax(-1)


def kernel(x, keep):
    s = torch.where(keep, x.float(), float("-inf"))
    top = torch.full((*s.shape[:-1], 1), float("-inf"))
    total = torch.zeros_like(top)
    for block in s.split(32, -1):
        new = torch.maximum(top, block.amax(-1, keepdim=True))
        total = total * (top - new).exp() + (block - new).exp().sum(-1, keepdim=True)
        top = new
    return ((s - top).exp() / total).to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(8, 100), torch.rand(8, 100) > 0.2


def witness():
    torch.manual_seed(1)
    return torch.randn(8, 100), (torch.arange(100) >= 40).repeat(8, 1)
