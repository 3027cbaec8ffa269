"""Grouped-query scores; the key gradient sums the wrong heads if 1 < key heads < query heads."""

import torch


def reference(q, k):
    return q @ k.repeat_interleave(q.shape[-3] // k.shape[-3], -3).mT


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k):
        ctx.save_for_backward(q, k)
        return reference(q, k)

    @staticmethod
    def backward(ctx, grad):
        q, k = ctx.saved_tensors
        group = q.shape[-3] // k.shape[-3]
        dq = grad @ k.repeat_interleave(group, -3)
        dk = (grad.mT @ q).unflatten(-3, (group, -1)).sum(-4)
        return dq.sum_to_size(q.shape), dk.sum_to_size(k.shape)


def kernel(q, k):
    return Fn.apply(q, k)


def example():
    torch.manual_seed(0)
    return torch.randn(2, 4, 5, 8), torch.randn(2, 2, 6, 8)


def witness():
    return example(), torch.randn(2, 4, 5, 6)
