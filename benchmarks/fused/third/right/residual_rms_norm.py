"""Residual add and RMS norm. Returns the normalized values and the new residual."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 2e-2, "atol": 2e-2}


def reference(x, residual, weight, eps=1e-6):
    h = x + residual
    return F.rms_norm(h, h.shape[-1:], weight, eps), h


def kernel(x, residual, weight, eps=1e-6):
    assert x.dtype == residual.dtype == weight.dtype
    stored = x + residual
    h = stored.to(torch.promote_types(x.dtype, torch.float32))
    total = sum(t.square().sum(-1, keepdim=True) for t in h.split(64, -1))
    return (h / (total / h.shape[-1] + eps).sqrt() * weight).to(x.dtype), stored


def example():
    torch.manual_seed(0)
    return (*torch.randn(2, 6, 160).bfloat16(), torch.randn(160).bfloat16())
