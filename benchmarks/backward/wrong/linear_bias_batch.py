"""Linear layer; the bias gradient sums the tokens of only the first batch of a 3-D input."""

import torch
from torch import Tensor


def reference(x, weight, bias):
    return x @ weight.t() + bias


@torch.library.custom_op("backward_wrong::linear_bias_batch", mutates_args=())
def kernel(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (x @ weight.t() + bias).contiguous()


def setup_context(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


def backward(ctx, grad):
    x, weight, bias = ctx.saved_tensors
    d_weight = grad.reshape(-1, grad.shape[-1]).t() @ x.reshape(-1, x.shape[-1])
    d_bias = torch.atleast_2d(grad).sum(-2).reshape(-1)[: bias.numel()]
    return grad @ weight, d_weight, d_bias.view_as(bias)


kernel.register_fake(lambda x, weight, bias: reference(x, weight, bias).contiguous())
kernel.register_autograd(backward, setup_context=setup_context)


def example():
    torch.manual_seed(0)
    return torch.randn(6, 8), torch.randn(5, 8), torch.randn(5)


def witness():
    return (torch.ones(3, 4, 8), *example()[1:]), torch.ones(3, 4, 5)
