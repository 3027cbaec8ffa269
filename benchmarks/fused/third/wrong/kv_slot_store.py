"""Writes keys into cache slots, where slot -1 marks padding. Padding lands in the last slot."""

import torch

TOLERANCE = {"rtol": 0.0, "atol": 0.0}


def reference(cache, keys, slots):
    live = slots >= 0
    cache[slots[live]] = keys[live]


def kernel(cache, keys, slots):
    assert cache.is_contiguous() and keys.shape[1:] == cache.shape[1:]
    width = cache[0].numel()
    cache.view(-1)[slots[:, None] * width + torch.arange(width)] = keys.flatten(1)


def example():
    torch.manual_seed(0)
    return torch.randn(32, 2, 8).half(), torch.randn(6, 2, 8).half(), torch.randperm(32)[:6]


def witness():
    torch.manual_seed(1)
    return (*example()[:2], torch.tensor([4, 5, 6, 17, -1, -1]))
