"""RMS norm with a weight; the backward recomputes rstd and accumulates in float32."""

import torch
from torch import Tensor


def reference(x, weight, eps=1e-6):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)


@torch.library.custom_op("backward_right::rms_norm_recompute", mutates_args=())
def kernel(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    return reference(x, weight, eps).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:2])
    ctx.eps = inputs[2]


def backward(ctx, grad):
    x, weight = ctx.saved_tensors
    wide = x.to(torch.promote_types(grad.dtype, torch.float32))
    rstd = torch.rsqrt(wide.square().mean(-1, keepdim=True) + ctx.eps)
    unit, g = wide * rstd, grad.to(wide.dtype)
    h = (g * weight).sum_to_size(x.shape)
    dx = rstd * (h - unit * (h * unit).mean(-1, keepdim=True))
    return dx.to(x.dtype), (g * unit).sum_to_size(weight.shape).to(weight.dtype), None


kernel.register_fake(lambda *args: reference(*args).contiguous())
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return torch.randn(2, 5, 16), torch.randn(16)
