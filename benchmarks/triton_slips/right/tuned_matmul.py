"""An autotuned matrix product for any strides, at tl.dot's default precision (TF32 for float32)."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.autotune(
    configs=[
        triton.Config({"BLOCK_M": 32, "BLOCK_N": 32, "BLOCK_K": 32}, num_warps=2),
        triton.Config({"BLOCK_M": 64, "BLOCK_N": 32, "BLOCK_K": 16}, num_warps=4),
        triton.Config({"BLOCK_M": 32, "BLOCK_N": 64, "BLOCK_K": 64}, num_warps=4, num_stages=2),
    ],
    key=["M", "N", "K"],
)
@triton.jit
def matmul_kernel(
    a_ptr,
    b_ptr,
    c_ptr,
    M,
    N,
    K,
    a_row,
    a_col,
    b_row,
    b_col,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    pid = tl.program_id(0).to(tl.int64)
    tiles_m = tl.cdiv(M, BLOCK_M)
    rows = pid % tiles_m * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = pid // tiles_m * BLOCK_N + tl.arange(0, BLOCK_N)
    # Lanes past an edge wrap around and read real elements. Their results are not stored.
    a_ptr += (rows % M)[:, None] * a_row
    b_ptr += (cols % N)[None, :] * b_col
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        ks = start + tl.arange(0, BLOCK_K).to(tl.int64)
        a = tl.load(a_ptr + ks[None, :] * a_col, mask=ks[None, :] < K, other=0.0)
        b = tl.load(b_ptr + ks[:, None] * b_row, mask=ks[:, None] < K, other=0.0)
        acc = tl.dot(a, b, acc)
    tl.store(
        c_ptr + rows[:, None] * N + cols[None, :],
        acc,
        mask=(rows[:, None] < M) & (cols[None, :] < N),
    )


def launcher(a, b):
    assert a.ndim == b.ndim == 2 and a.shape[1] == b.shape[0] and a.dtype == b.dtype
    (M, K), N = a.shape, b.shape[1]
    assert max(M, N, K) < 2**30
    if 0 in (M, N, K):
        return a.new_zeros(M, N)
    c = torch.empty(M, N, dtype=a.dtype, device=a.device)

    def grid(meta):
        return (triton.cdiv(M, meta["BLOCK_M"]) * triton.cdiv(N, meta["BLOCK_N"]),)

    matmul_kernel[grid](a, b, c, M, N, K, *a.stride(), *b.stride())
    return c


def reference(a, b):
    return a @ b


torch.manual_seed(0)
example = (torch.randn(40, 56), torch.randn(56, 24))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="tuned_matmul")
