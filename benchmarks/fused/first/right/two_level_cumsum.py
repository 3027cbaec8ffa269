"""Cumulative sum as a log-step scan within each block plus a float64 carry between blocks."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
BLOCK = 128


def reference(x, dim):
    return torch.cumsum(x, dim=dim)


def kernel(x, dim):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    tiles, carry = [], 0.0
    for tile in torch.atleast_1d(x).movedim(dim, -1).split(BLOCK, dim=-1):
        scan = tile.to(torch.float64, copy=True)
        shift = 1
        while shift < scan.shape[-1]:
            scan[..., shift:] = scan[..., shift:] + scan[..., :-shift]
            shift *= 2
        tiles.append(scan + carry)
        carry = tiles[-1][..., -1:]
    return torch.cat(tiles, dim=-1).movedim(-1, dim).reshape(x.shape).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(6, 400, generator=g), 1
