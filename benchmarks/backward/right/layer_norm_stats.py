"""Affine layer norm that saves float32 row statistics and is differentiable once."""

import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable


def reference(x, weight, bias, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, bias, eps):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        mean = wide.mean(-1, keepdim=True)
        rstd = torch.rsqrt((wide - mean).square().mean(-1, keepdim=True) + eps)
        ctx.save_for_backward(x, weight, mean, rstd)
        return ((wide - mean) * rstd * weight + bias).to(x.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        x, weight, mean, rstd = ctx.saved_tensors
        unit, g = (x - mean) * rstd, grad.contiguous().to(rstd.dtype)
        h = g * weight
        dx = rstd * (h - h.mean(-1, keepdim=True) - unit * (h * unit).mean(-1, keepdim=True))
        d_weight, d_bias = (t.sum_to_size(weight.shape).to(weight.dtype) for t in (g * unit, g))
        return dx.to(x.dtype), d_weight, d_bias, None


def kernel(x, weight, bias, eps=1e-5):
    return Fn.apply(x, weight, bias, eps)


def example():
    torch.manual_seed(0)
    return torch.randn(6, 16), torch.randn(16), torch.randn(16)
