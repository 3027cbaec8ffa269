"""The mean of each column of a matrix."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("value",)
SLIP = (
    "The accumulator has the input's dtype, so float16 and bfloat16 columns are summed in half "
    "precision."
)


@triton.jit
def mean_kernel(x_ptr, out_ptr, M, N, BLOCK: tl.constexpr):
    cols = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    pointers = x_ptr + cols
    total = tl.zeros((BLOCK,), x_ptr.dtype.element_ty)
    for _ in range(M):
        total += tl.load(pointers, mask=cols < N, other=0.0)
        pointers += N
    tl.store(out_ptr + cols, total.to(tl.float32) / M, mask=cols < N)


def launcher(x):
    assert x.ndim == 2 and x.shape[0] > 0
    M, N = x.shape
    out = torch.empty(N, dtype=x.dtype, device=x.device)
    if N:
        mean_kernel[(triton.cdiv(N, 64),)](x.contiguous(), out, M, N, BLOCK=64)
    return out


def reference(x):
    return x.mean(0)


torch.manual_seed(0)
example = (torch.randn(16, 48),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="column_mean")
