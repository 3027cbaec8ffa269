"""An autotuned matrix-vector product that drops its column masks when the width allows."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("memory", "value")
SLIP = (
    "EVEN_K tests for a multiple of 64, which is not enough for the one configuration with "
    "BLOCK_K=128."
)


@triton.autotune(
    configs=[
        triton.Config({"BLOCK_M": 16, "BLOCK_K": 32}, num_warps=2),
        triton.Config({"BLOCK_M": 16, "BLOCK_K": 64}, num_warps=4),
        triton.Config({"BLOCK_M": 8, "BLOCK_K": 128}, num_warps=4),
        triton.Config({"BLOCK_M": 32, "BLOCK_K": 64}, num_warps=8),
    ],
    key=["M", "K"],
)
@triton.heuristics({"EVEN_K": lambda args: args["K"] % 64 == 0})
@triton.jit
def matvec_kernel(
    a_ptr, x_ptr, out_ptr, M, K, BLOCK_M: tl.constexpr, BLOCK_K: tl.constexpr, EVEN_K: tl.constexpr
):
    rows = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    acc = tl.zeros((BLOCK_M,), tl.float32)
    for start in range(0, K, BLOCK_K):
        ks = start + tl.arange(0, BLOCK_K)
        pointers = a_ptr + rows[:, None] * K + ks[None, :]
        if EVEN_K:
            a = tl.load(pointers, mask=rows[:, None] < M, other=0.0)
            x = tl.load(x_ptr + ks)
        else:
            a = tl.load(pointers, mask=(rows[:, None] < M) & (ks[None, :] < K), other=0.0)
            x = tl.load(x_ptr + ks, mask=ks < K, other=0.0)
        acc += tl.sum(a.to(tl.float32) * x.to(tl.float32)[None, :], axis=1)
    tl.store(out_ptr + rows, acc, mask=rows < M)


def launcher(a, x):
    assert a.ndim == 2 and x.shape == a.shape[1:] and max(a.shape) < 2**30
    M, K = a.shape
    out = torch.zeros(M, dtype=a.dtype, device=a.device)
    if a.numel():
        matvec_kernel[lambda meta: (triton.cdiv(M, meta["BLOCK_M"]),)](
            a.contiguous(), x.contiguous(), out, M, K
        )
    return out


def reference(a, x):
    return a @ x


torch.manual_seed(0)
example = (torch.randn(24, 128), torch.randn(128))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="tuned_matvec")
