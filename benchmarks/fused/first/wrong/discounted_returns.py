"""Chunked discounted returns.

The carry omits what later chunks passed in, so it fails from three chunks on.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
CHUNK = 32


def reference(rewards, gamma):
    out = torch.empty_like(rewards)
    running = 0.0
    for t in reversed(range(rewards.shape[-1])):
        running = rewards[..., t] + gamma * running
        out[..., t] = running
    return out


def kernel(rewards, gamma):
    acc = torch.promote_types(rewards.dtype, torch.float32)
    out = torch.empty_like(rewards)
    carry = rewards.new_zeros((*rewards.shape[:-1], 1), dtype=acc)
    for start in reversed(range(0, rewards.shape[-1], CHUNK)):
        local = rewards[..., start : start + CHUNK].to(acc, copy=True)
        n = local.shape[-1]
        shift = 1
        while shift < n:
            local[..., :-shift] += gamma**shift * local[..., shift:]
            shift *= 2
        out[..., start : start + n] = local + carry * gamma ** torch.arange(n, 0, -1, dtype=acc)
        carry = local[..., :1]
    return out


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(8, 50, generator=g), 0.99


def witness():
    g = torch.Generator().manual_seed(0)
    return torch.randn(2, 128, generator=g), 0.99
