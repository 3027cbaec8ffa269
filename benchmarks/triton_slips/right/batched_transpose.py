"""Transposes each matrix of a batch of any strides, with block pointers."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def transpose_kernel(x_ptr, out_ptr, M, N, stride_b, stride_m, stride_n, TILE: tl.constexpr):
    pid = tl.program_id(0)
    tiles_m = tl.cdiv(M, TILE)
    tiles_n = tl.cdiv(N, TILE)
    n0 = pid % tiles_n * TILE
    m0 = pid // tiles_n % tiles_m * TILE
    batch = (pid // tiles_n // tiles_m).to(tl.int64)
    source = tl.make_block_ptr(
        x_ptr + batch * stride_b, (M, N), (stride_m, stride_n), (m0, n0), (TILE, TILE), (1, 0)
    )
    target = tl.make_block_ptr(
        out_ptr + batch * M * N, (N, M), (M, 1), (n0, m0), (TILE, TILE), (1, 0)
    )
    tl.store(target, tl.trans(tl.load(source, boundary_check=(0, 1))), boundary_check=(0, 1))


def launcher(x):
    assert x.ndim == 3
    batch, M, N = x.shape
    programs = batch * triton.cdiv(M, 32) * triton.cdiv(N, 32)
    assert max(M, N, programs) < 2**30
    out = torch.empty(batch, N, M, dtype=x.dtype, device=x.device)
    if programs:
        transpose_kernel[(programs,)](x, out, M, N, *x.stride(), TILE=32)
    return out


def reference(x):
    return x.transpose(-1, -2).contiguous()


torch.manual_seed(0)
example = (torch.randn(3, 20, 45),)
opwitness.declare_kernel(
    launcher, reference=reference, examples=[example], name="batched_transpose"
)
