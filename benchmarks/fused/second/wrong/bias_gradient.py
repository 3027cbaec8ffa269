"""Bias gradient. Mistake: the accumulator has the input's dtype instead of float32."""

import torch

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}


def reference(grad):
    return grad.sum(0)


def kernel(grad):
    acc = grad.new_zeros(grad.shape[1:])
    for tile in grad.split(4):
        acc += tile.sum(0)
    return acc


def example():
    torch.manual_seed(0)
    return (torch.randn(32, 48),)


def witness():
    torch.manual_seed(1)
    return (torch.rand(4096, 8).bfloat16(),)
