"""Elementwise binary cross entropy on logits; the backward uses the closed form in float32."""

import torch
import torch.nn.functional as F
from torch import Tensor


def reference(logits, target):
    return F.softplus(logits, threshold=50.0) - logits * target


@torch.library.custom_op("backward_right::bce_logits", mutates_args=())
def kernel(logits: Tensor, target: Tensor) -> Tensor:
    return reference(logits, target).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def backward(ctx, grad):
    logits, target = ctx.saved_tensors
    wide = torch.promote_types(grad.dtype, torch.float32)
    z, g = logits.to(wide), grad.to(wide)
    d_logits = d_target = None
    if ctx.needs_input_grad[0]:
        d_logits = (g * (torch.sigmoid(z) - target)).sum_to_size(z.shape).to(logits.dtype)
    if ctx.needs_input_grad[1]:
        d_target = (-g * z).sum_to_size(target.shape).to(target.dtype)
    return d_logits, d_target


kernel.register_fake(lambda logits, target: reference(logits, target).contiguous())
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return torch.randn(8, 6), torch.randn(8, 6).sigmoid()
