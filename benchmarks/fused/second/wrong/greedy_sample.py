"""Blocked argmax. Mistake: >= lets a later block win a tie, so the first maximum is lost."""

import torch

TOLERANCE = {"rtol": 0, "atol": 0}


def reference(logits):
    return logits.argmax(-1)


def kernel(logits):
    best = torch.full(logits.shape[:-1], float("-inf"))
    index = torch.zeros(logits.shape[:-1], dtype=torch.long)
    for start in range(0, logits.shape[-1], 128):
        value, where = logits[..., start : start + 128].float().max(-1)
        take = value >= best
        best, index = torch.where(take, value, best), torch.where(take, where + start, index)
    return index


def example():
    torch.manual_seed(0)
    return (torch.randn(4, 500),)


def witness():
    torch.manual_seed(1)
    return (torch.randn(4, 500).clamp(max=1.5),)
