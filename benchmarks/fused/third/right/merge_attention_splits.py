"""Merges partial attention outputs by their log-sum-exp values."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(parts, lse):
    return (parts * lse.softmax(0)[..., None]).sum(0), lse.logsumexp(0)


def kernel(parts, lse):
    assert parts.shape[:-1] == lse.shape and len(lse) > 0
    out = torch.promote_types(parts.dtype, lse.dtype)
    dt = torch.promote_types(out, torch.float32)
    m = lse.to(dt).amax(0)
    m = torch.where(m.isinf(), 0, m)
    total, acc = 0.0, 0.0
    for i in reversed(range(len(parts))):
        w = (lse[i].to(dt) - m).exp()
        total, acc = total + w, acc + w[..., None] * parts[i].to(dt)
    return (acc / total[..., None]).to(out), (m + total.log()).to(lse.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(3, 5, 4, 16), torch.randn(3, 5, 4) * 3
