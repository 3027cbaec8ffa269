"""Embedding gradient. Mistake: load-add-store loses repeated ids within one block."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


def reference(grad, ids, vocab):
    return grad.new_zeros(vocab, grad.shape[1]).index_add_(0, ids, grad)


def kernel(grad, ids, vocab):
    out = torch.zeros(vocab, grad.shape[1])
    for g, i in zip(grad.split(8), ids.split(8), strict=False):
        out[i] = out[i] + g.float()
    return out.to(grad.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(20, 32), torch.randperm(500)[:20], 500


def witness():
    torch.manual_seed(1)
    return torch.randn(4, 32), torch.tensor([5, 9, 5, 1]), 500
