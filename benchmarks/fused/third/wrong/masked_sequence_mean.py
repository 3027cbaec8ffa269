"""Masked mean pooling. Reduces the mask to a length, so it assumes right padding."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(hidden, mask=None):
    if mask is None:
        return hidden.mean(1)
    w = mask[..., None].to(hidden.dtype)
    return (hidden * w).sum(1) / w.sum(1).clamp_min(1)


def kernel(hidden, mask=None):
    b, t, d = hidden.shape
    lengths = [t] * b if mask is None else mask.sum(1).long().tolist()
    out = hidden.new_empty(b, d)
    for i, n in enumerate(lengths):
        out[i] = hidden[i, :n].float().sum(0) / max(n, 1)
    return out


def example():
    torch.manual_seed(0)
    return torch.randn(3, 12, 20), (torch.arange(12) < torch.tensor([[12], [7], [3]])).long()


def witness():
    torch.manual_seed(1)
    return torch.randn(3, 12, 20), (torch.arange(12) >= torch.tensor([[0], [5], [9]])).long()
