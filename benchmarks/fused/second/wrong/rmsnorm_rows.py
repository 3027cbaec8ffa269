"""RMSNorm. Mistake: row pointers advance by the row length instead of the row stride."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, weight, eps):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * weight


def kernel(x, weight, eps):
    assert x.dim() == 2 and x.stride(1) == 1
    m, n = x.shape
    out = torch.empty(m, n, dtype=x.dtype)
    for r in range(0, m, 16):
        tile = x.as_strided((min(16, m - r), n), (n, 1), x.storage_offset() + r * n).float()
        rstd = torch.rsqrt((tile * tile).sum(1, keepdim=True) / n + eps)
        out[r : r + 16] = tile * rstd * weight.float()
    return out


def example():
    torch.manual_seed(0)
    return torch.randn(24, 96), torch.randn(96), 1e-6


def witness():
    torch.manual_seed(1)
    return torch.randn(24, 288)[:, :96], torch.randn(96), 1e-6
