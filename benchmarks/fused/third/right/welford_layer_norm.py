"""Layer norm that merges per-tile means and squared deviations."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, weight, bias=None, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def kernel(x, weight, bias=None, eps=1e-5):
    assert x.shape[-1] > 0
    h = x.to(torch.promote_types(x.dtype, torch.float32))
    n, mean, m2 = 0, 0.0, 0.0
    for t in h.split(32, -1):
        k, mu = t.shape[-1], t.mean(-1, keepdim=True)
        delta = mu - mean
        m2 = m2 + (t - mu).square().sum(-1, keepdim=True) + delta * (n * k / (n + k)) * delta
        mean, n = mean + delta * (k / (n + k)), n + k
    y = (h - mean) * (m2 / n + eps).rsqrt()
    y = y if weight is None else y * weight
    return (y if bias is None else y + bias).to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(3, 5, 100), torch.randn(100), None
