"""Logsumexp; the backward overwrites its saved buffer, so a second backward call is wrong."""

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def reference(x):
    return x.logsumexp(-1)


@torch.library.custom_op("backward_wrong::logsumexp_reused_buffer", mutates_args=())
def kernel(x: Tensor) -> Tensor:
    return x.logsumexp(-1).contiguous()


def setup_context(ctx, inputs, output):
    ctx.probs = inputs[0].detach().softmax(-1)


@once_differentiable
def backward(ctx, grad):
    ctx.probs.mul_(grad.unsqueeze(-1) if ctx.probs.ndim else grad)
    return ctx.probs.clone()


kernel.register_fake(lambda x: x.new_empty(x.shape[:-1]))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return (torch.randn(6, 10),)


def witness():
    """Run the backward twice with retain_graph=True and compare the second result."""
    return example(), torch.full((6,), 3.0)
