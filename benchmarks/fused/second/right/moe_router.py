"""Top-k routing that takes the softmax over the selected logits only."""

import math

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(logits, k):
    weight, expert = logits.float().softmax(-1).topk(k, -1)
    return weight / weight.sum(-1, keepdim=True), expert


def kernel(logits, k):
    assert 1 <= k <= logits.shape[-1]
    value, expert = logits.float().topk(k, -1)
    p = torch.exp2((value - value[..., :1]) * math.log2(math.e))
    return p * p.sum(-1, keepdim=True).reciprocal(), expert


def example():
    torch.manual_seed(0)
    return torch.randn(20, 8), 2
