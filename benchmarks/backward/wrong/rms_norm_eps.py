"""RMS norm; the backward's projection term leaves out eps, which shows on rows of small values."""

import torch
import torch.nn.functional as F
from torch import Tensor


def reference(x, eps=1e-5):
    return F.rms_norm(x, x.shape[-1:], eps=eps)


@torch.library.custom_op("backward_wrong::rms_norm_eps", mutates_args=())
def kernel(x: Tensor, eps: float = 1e-5) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], eps=eps).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.eps = inputs[1]


def backward(ctx, grad):
    x = ctx.saved_tensors[0].to(torch.promote_types(grad.dtype, torch.float32))
    square = x.square().mean(-1, keepdim=True)
    along = (grad * x).mean(-1, keepdim=True) / square.clamp_min(1e-30)
    return ((grad - x * along) * torch.rsqrt(square + ctx.eps)).to(grad.dtype), None


kernel.register_fake(lambda x, *_: x.new_empty(x.shape))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return (torch.randn(6, 32),)


def witness():
    return (torch.tensor([[1e-3, 2e-3, 1e-3]]),), torch.ones(1, 3)
