"""Blocked argmax over a vocabulary.

Blocks are merged with >=, so a tie across blocks picks the later index.
"""

import torch

TOLERANCE = {"rtol": 0.0, "atol": 0.0}
BLOCK = 256


def reference(logits):
    return logits.argmax(dim=-1)


def kernel(logits):
    best, best_index = logits[..., :BLOCK].max(-1)
    for start in range(BLOCK, logits.shape[-1], BLOCK):
        value, index = logits[..., start : start + BLOCK].max(-1)
        better = ((value >= best) | value.isnan()) & ~best.isnan()
        best = torch.where(better, value, best)
        best_index = torch.where(better, index + start, best_index)
    return best_index


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(8, 1000, generator=g),)


def witness():
    return (example()[0].clamp(max=2.0),)
