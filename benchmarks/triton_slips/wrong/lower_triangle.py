"""Keeps the lower triangle of a matrix, and zeroes the rest."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("uninitialized", "value")
SLIP = (
    "Tiles wholly above the diagonal return early, though the output comes from torch.empty_like."
)


@triton.jit
def tril_kernel(x_ptr, out_ptr, M, N, TILE: tl.constexpr):
    tiles_n = tl.cdiv(N, TILE)
    tile_m = tl.program_id(0).to(tl.int64) // tiles_n
    tile_n = tl.program_id(0).to(tl.int64) % tiles_n
    if tile_n > tile_m:
        return
    rows = (tile_m * TILE + tl.arange(0, TILE))[:, None]
    cols = (tile_n * TILE + tl.arange(0, TILE))[None, :]
    inside = (rows < M) & (cols < N)
    x = tl.load(x_ptr + rows * N + cols, mask=inside & (cols <= rows), other=0.0)
    tl.store(out_ptr + rows * N + cols, x, mask=inside)


def launcher(x):
    assert x.ndim == 2 and max(x.shape) < 2**30
    x = x.contiguous()
    out = torch.empty_like(x)
    M, N = x.shape
    if out.numel():
        tril_kernel[(triton.cdiv(M, 64) * triton.cdiv(N, 64),)](x, out, M, N, TILE=64)
    return out


def reference(x):
    return torch.tril(x)


torch.manual_seed(0)
example = (torch.randn(32, 32),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="lower_triangle")
