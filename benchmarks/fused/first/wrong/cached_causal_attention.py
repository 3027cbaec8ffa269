"""Causal attention over a key/value cache.

The mask omits the cache offset, so it needs as many queries as keys.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
BLOCK_M = 16


def reference(q, k, v):
    m, n = q.shape[-2], k.shape[-2]
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    visible = torch.ones(m, n, dtype=torch.bool).tril(n - m)
    return scores.masked_fill(~visible, -torch.inf).softmax(-1) @ v


def kernel(q, k, v):
    acc = torch.promote_types(q.dtype, torch.float32)
    keys, values = k.to(acc).transpose(-1, -2), v.to(acc)
    columns = torch.arange(k.shape[-2])
    tiles = []
    for index, tile in enumerate(q.split(BLOCK_M, dim=-2)):
        rows = index * BLOCK_M + torch.arange(tile.shape[-2])
        scores = tile.to(acc) @ keys * q.shape[-1] ** -0.5
        scores = torch.where(rows[:, None] >= columns, scores, -torch.inf)
        tiles.append(scores.softmax(-1) @ values)
    return torch.cat(tiles, dim=-2).to(q.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return tuple(torch.randn(2, 4, 48, 32, generator=g) for _ in range(3))


def witness():
    q, k, v = example()
    return q[:, :, -4:].contiguous(), k, v
