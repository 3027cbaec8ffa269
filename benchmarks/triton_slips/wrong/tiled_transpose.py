"""Transposes a matrix into a new contiguous one, a tile at a time."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("memory", "value", "uninitialized")
SLIP = "Offsets are cast to int64 after the multiplication, when they have already wrapped."


@triton.jit
def tile_offsets(major, minor, width):
    return (major[:, None] * width).to(tl.int64) + minor[None, :]


@triton.jit
def transpose_kernel(x_ptr, out_ptr, M, N, TILE: tl.constexpr):
    tiles_n = tl.cdiv(N, TILE)
    rows = tl.program_id(0) // tiles_n * TILE + tl.arange(0, TILE)
    cols = tl.program_id(0) % tiles_n * TILE + tl.arange(0, TILE)
    tile = tl.load(
        x_ptr + tile_offsets(rows, cols, N), mask=(rows[:, None] < M) & (cols[None, :] < N)
    )
    tl.store(
        out_ptr + tile_offsets(cols, rows, M),
        tl.trans(tile),
        mask=(cols[:, None] < N) & (rows[None, :] < M),
    )


def launcher(x):
    assert x.ndim == 2 and max(x.shape) < 2**30
    M, N = x.shape
    out = torch.empty(N, M, dtype=x.dtype, device=x.device)
    if out.numel():
        transpose_kernel[(triton.cdiv(M, 32) * triton.cdiv(N, 32),)](
            x.contiguous(), out, M, N, TILE=32
        )
    return out


def reference(x):
    return x.t().contiguous()


torch.manual_seed(0)
example = (torch.randn(48, 80),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="tiled_transpose")
