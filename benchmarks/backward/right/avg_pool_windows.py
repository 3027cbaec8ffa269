"""1-D average pooling; the backward adds one strided slice for each window offset."""

import torch
import torch.nn.functional as F


def reference(x, size=3, stride=2):
    return F.avg_pool1d(x, size, stride)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, size, stride):
        ctx.shape, ctx.size, ctx.stride = x.shape, size, stride
        return x.unfold(-1, size, stride).mean(-1)

    @staticmethod
    def backward(ctx, grad):
        share = grad.to(torch.promote_types(grad.dtype, torch.float32)) / ctx.size
        dx = share.new_zeros(ctx.shape)
        span = (grad.shape[-1] - 1) * ctx.stride + 1
        for offset in range(ctx.size):
            dx[..., offset : offset + span : ctx.stride] += share
        return dx.to(grad.dtype), None, None


def kernel(x, size=3, stride=2):
    return Fn.apply(x, size, stride)


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 4, 16),)
