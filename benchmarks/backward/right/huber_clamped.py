"""Huber loss; the backward clamps the residual in place of branching on its size."""

import torch
import torch.nn.functional as F


def reference(x, target, delta=1.0, reduction="mean"):
    x, target = torch.broadcast_tensors(x, target)
    return F.huber_loss(x, target, reduction=reduction, delta=delta)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, target, delta, reduction):
        ctx.save_for_backward(x, target)
        ctx.delta, ctx.mean = delta, reduction == "mean"
        return reference(x, target, delta, reduction)

    @staticmethod
    def backward(ctx, grad):
        x, target = ctx.saved_tensors
        wide = torch.promote_types(grad.dtype, torch.float32)
        d = (x.to(wide) - target.to(wide)).clamp(-ctx.delta, ctx.delta) * grad
        if ctx.mean:
            d = d / max(d.numel(), 1)
        dx = d.sum_to_size(x.shape).to(x.dtype) if ctx.needs_input_grad[0] else None
        dt = -d.sum_to_size(target.shape).to(target.dtype) if ctx.needs_input_grad[1] else None
        return dx, dt, None, None


def kernel(x, target, delta=1.0, reduction="mean"):
    return Fn.apply(x, target, delta, reduction)


def example():
    torch.manual_seed(0)
    return torch.randn(8, 5), torch.randn(8, 5)
