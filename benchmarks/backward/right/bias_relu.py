"""Bias and ReLU; the backward takes the subgradient 1 at the kink, where PyTorch takes 0."""

import torch


def reference(x, bias):
    return torch.relu(x + bias)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        z = x + bias
        ctx.save_for_backward(z >= 0)
        ctx.shapes = x.shape, bias.shape
        return torch.relu(z)

    @staticmethod
    def backward(ctx, grad):
        (active,) = ctx.saved_tensors
        g = torch.where(active, grad, 0.0)
        return g.sum_to_size(ctx.shapes[0]), g.sum_to_size(ctx.shapes[1])


def kernel(x, bias):
    return Fn.apply(x, bias)


def example():
    torch.manual_seed(0)
    return torch.randn(8, 16), torch.randn(16)
