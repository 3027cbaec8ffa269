"""Split-K matrix product.

The K tiles are dealt out by floor division, so leftover tiles are never multiplied.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
BLOCK_K = 32
MAX_SPLITS = 4


def reference(a, b):
    return a @ b


def kernel(a, b):
    if a.dim() < 2 or b.dim() != 2:
        raise NotImplementedError("expected [..., M, K] @ [K, N]")
    acc = torch.promote_types(a.dtype, torch.float32)
    tiles = -(-a.shape[-1] // BLOCK_K)
    splits = max(1, min(MAX_SPLITS, tiles))
    span = tiles // splits * BLOCK_K
    out = a.new_zeros((*a.shape[:-1], b.shape[1]), dtype=acc)
    for split in range(splits):
        part = slice(split * span, (split + 1) * span)
        out += a[..., part].to(acc) @ b[part].to(acc)
    return out.to(a.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(48, 128, generator=g), torch.randn(128, 40, generator=g)


def witness():
    g = torch.Generator().manual_seed(0)
    return torch.randn(8, 192, generator=g), torch.randn(192, 8, generator=g)
