"""Residual add and RMSNorm in float32, returning the output and the new residual."""

import torch

TOLERANCE = {"rtol": 2e-2, "atol": 2e-2}


def reference(x, residual, weight, eps):
    h = x + residual
    y = h.float() * torch.rsqrt(h.float().pow(2).mean(-1, keepdim=True) + eps)
    return y.to(x.dtype) * weight, h


def kernel(x, residual, weight, eps):
    assert x.shape == residual.shape and weight.shape == x.shape[-1:]
    assert x.dtype == residual.dtype == weight.dtype
    h = x.float() + residual.float()
    rstd = 1 / torch.sqrt((h * h).sum(-1, keepdim=True) * (1 / x.shape[-1]) + eps)
    return (h * rstd * weight.float()).to(x.dtype), h.to(x.dtype)


def example():
    torch.manual_seed(0)
    return (*(torch.randn(s).bfloat16() for s in ((8, 128), (8, 128), (128,))), 1e-6)
