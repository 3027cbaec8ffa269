"""Row maximum; at a tie the backward picks the first maximum, where PyTorch splits evenly."""

import torch
from torch import Tensor


def reference(x):
    return x.amax(-1)


@torch.library.custom_op("backward_right::row_max_first", mutates_args=())
def kernel(x: Tensor) -> Tensor:
    return x.max(-1).values.contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def backward(ctx, grad):
    (x,) = ctx.saved_tensors
    rows = torch.atleast_1d(x)
    first = rows.argmax(-1, keepdim=True)
    return grad.new_zeros(rows.shape).scatter(-1, first, grad.unsqueeze(-1)).view(x.shape)


kernel.register_fake(lambda x: x.new_empty(x.shape[:-1]))
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return (torch.randn(6, 12),)
