"""Cumulative sum; the blocked backward carries only the last block, so is wrong past 128 steps."""

import torch


def reference(x):
    return x.cumsum(-1)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.cumsum(-1)

    @staticmethod
    def backward(ctx, grad):
        if grad.ndim == 0 or grad.numel() == 0:
            return grad
        blocks, carry = [], 0
        for block in grad.flip(-1).split(64, -1):
            local = block.cumsum(-1)
            blocks.append(local + carry)
            carry = local[..., -1:]
        return torch.cat(blocks, -1).flip(-1)


def kernel(x):
    return Fn.apply(x)


def example():
    torch.manual_seed(0)
    return (torch.randn(4, 96),)


def witness():
    return (torch.ones(2, 200),), torch.ones(2, 200)
