"""The sum of each column, where programs add their rows' share under a lock of atomic_cas."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def sum_kernel(x_ptr, total_ptr, locks_ptr, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    strips = (N - 1) // BLOCK_N + 1
    rows = pid // strips * BLOCK_M + tl.arange(0, BLOCK_M)
    cols = pid % strips * BLOCK_N + tl.arange(0, BLOCK_N)
    mask = (rows[:, None] < M) & (cols[None, :] < N)
    x = tl.load(x_ptr + rows[:, None] * N + cols[None, :], mask=mask, other=0.0)
    share = tl.sum(x.to(tl.float32), axis=0)
    lock = locks_ptr + pid % strips
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    total = tl.load(total_ptr + cols, mask=cols < N, volatile=True)
    tl.store(total_ptr + cols, total + share, mask=cols < N)
    # Every thread must have stored before one of them lets go of the lock.
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


def launcher(x):
    assert x.ndim == 2
    M, N = x.shape
    total = torch.zeros(N, dtype=torch.float32, device=x.device)
    if x.numel():
        strips = triton.cdiv(N, 128)
        locks = torch.zeros(strips, dtype=torch.int32, device=x.device)
        sum_kernel[(triton.cdiv(M, 16) * strips,)](
            x.contiguous(), total, locks, M, N, BLOCK_M=16, BLOCK_N=128
        )
    return total.to(x.dtype)


def reference(x):
    return x.sum(0)


torch.manual_seed(0)
example = (torch.randn(50, 40),)
opwitness.declare_kernel(
    launcher, reference=reference, examples=[example], name="locked_column_sum"
)
