"""Instance norm over time. One-pass variance cancels when the signal has a large offset."""

import torch

TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}


def reference(x, eps=1e-5):
    var, mean = torch.var_mean(x, -1, keepdim=True, correction=0)
    return (x - mean) / (var + eps).sqrt()


def kernel(x, eps=1e-5):
    s1, s2, n = 0.0, 0.0, x.shape[-1]
    for t in x.float().split(64, -1):
        s1, s2 = s1 + t.sum(-1, keepdim=True), s2 + (t * t).sum(-1, keepdim=True)
    var = (s2 / n - (s1 / n) ** 2).clamp_min(0)
    return ((x - s1 / n) * (var + eps).rsqrt()).to(x.dtype)


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 4, 200),)


def witness():
    torch.manual_seed(1)
    return (torch.randn(2, 4, 200) + 2048,)
