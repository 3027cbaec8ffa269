"""Gated residual; a broadcast gate's gradient multiplies two sums, not summing the products."""

import torch
from torch import Tensor


def reference(x, branch, gate):
    return x + torch.tanh(gate) * branch


@torch.library.custom_op("backward_wrong::gated_residual", mutates_args=())
def kernel(x: Tensor, branch: Tensor, gate: Tensor) -> Tensor:
    return torch.addcmul(x, torch.tanh(gate), branch).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def backward(ctx, grad):
    x, branch, gate = ctx.saved_tensors
    t = torch.tanh(gate)
    d_gate = grad.sum_to_size(gate.shape) * branch.expand_as(grad).sum_to_size(gate.shape)
    return grad.sum_to_size(x.shape), (grad * t).sum_to_size(branch.shape), d_gate * (1 - t * t)


kernel.register_fake(lambda x, branch, gate: reference(x, branch, gate).contiguous())
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return torch.randn(4, 8), torch.randn(4, 8), torch.randn(4, 8)


def witness():
    return (*example()[:2], torch.zeros(1, 8)), torch.ones(4, 8)
