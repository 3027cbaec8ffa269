"""Layer norm; the saved rstd is detached, so only the second derivative is wrong."""

import torch
import torch.nn.functional as F


def reference(x, eps=1e-5):
    return F.layer_norm(x, x.shape[-1:], eps=eps)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, eps):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        centred = wide - wide.mean(-1, keepdim=True)
        rstd = torch.rsqrt(centred.square().mean(-1, keepdim=True) + eps)
        y = (centred * rstd).to(x.dtype)
        ctx.save_for_backward(y, rstd)
        return y

    @staticmethod
    def backward(ctx, grad):
        y, rstd = ctx.saved_tensors
        dx = grad - grad.mean(-1, keepdim=True) - y * (grad * y).mean(-1, keepdim=True)
        return (dx * rstd).to(grad.dtype), None


def kernel(x, eps=1e-5):
    return Fn.apply(x, eps)


def example():
    torch.manual_seed(0)
    return (torch.randn(4, 12),)


def witness():
    """Take the gradient with create_graph=True and differentiate it again."""
    return example(), torch.randn(4, 12)
