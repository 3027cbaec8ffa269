"""Embedding gradient.

Each block does a plain read-modify-write, so a token repeated within it loses updates.
"""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}
BLOCK = 16


def reference(grad, tokens, vocab_size):
    out = grad.new_zeros(vocab_size, grad.shape[-1])
    return out.index_add(0, tokens.reshape(-1), grad.reshape(-1, grad.shape[-1]))


def kernel(grad, tokens, vocab_size):
    rows, ids = grad.reshape(-1, grad.shape[-1]), tokens.reshape(-1)
    out = grad.new_zeros(
        vocab_size, grad.shape[-1], dtype=torch.promote_types(grad.dtype, torch.float32)
    )
    for start in range(0, ids.numel(), BLOCK):
        index = ids[start : start + BLOCK]
        out[index] = out[index] + rows[start : start + BLOCK]
    return out.to(grad.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(2, 16, 32, generator=g), torch.randint(2000, (2, 16), generator=g), 2000


def witness():
    grad, tokens, vocab_size = example()
    tokens[:, 10:] = 2
    return grad, tokens, vocab_size
