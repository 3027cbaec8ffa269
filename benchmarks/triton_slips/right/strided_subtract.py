"""Subtracts two matrices of any strides, a tile at a time, and joins its masks with `and`."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def subtract_kernel(
    a_ptr,
    b_ptr,
    out_ptr,
    M,
    N,
    a_row,
    a_col,
    b_row,
    b_col,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    pid = tl.program_id(0).to(tl.int64)
    tiles_n = (N - 1) // BLOCK_N + 1
    rows = (pid // tiles_n * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    cols = (pid % tiles_n * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    mask = rows < M and cols < N
    a = tl.load(a_ptr + rows * a_row + cols * a_col, mask=mask).to(tl.float32)
    b = tl.load(b_ptr + rows * b_row + cols * b_col, mask=mask).to(tl.float32)
    tl.store(out_ptr + rows * N + cols, a - b, mask=mask)


def launcher(a, b):
    a, b = torch.broadcast_tensors(a, b)
    assert a.ndim == 2 and a.dtype == b.dtype
    M, N = a.shape
    out = torch.empty(M, N, dtype=a.dtype, device=a.device)
    if out.numel():
        grid = (triton.cdiv(M, 16) * triton.cdiv(N, 64),)
        subtract_kernel[grid](a, b, out, M, N, *a.stride(), *b.stride(), BLOCK_M=16, BLOCK_N=64)
    return out


def reference(a, b):
    return a - b


torch.manual_seed(0)
example = (torch.randn(20, 70), torch.randn(20, 70))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="strided_subtract")
