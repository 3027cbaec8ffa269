"""The running sum of each row, by an associative scan of each block and a carry."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def add(a, b):
    return a + b


@triton.jit
def cumsum_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * n
    carry = tl.zeros((), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + base + cols, mask=cols < n, other=0.0).to(tl.float32)
        tl.store(out_ptr + base + cols, carry + tl.associative_scan(x, 0, add), mask=cols < n)
        carry += tl.sum(x, axis=0)


def launcher(x):
    assert x.ndim >= 1
    x = x.contiguous()
    out = torch.empty_like(x)
    if x.numel():
        n = x.shape[-1]
        rows = x.numel() // n
        assert max(rows, n) < 2**30
        cumsum_kernel[(rows,)](x, out, n, BLOCK=64)
    return out


def reference(x):
    return x.float().cumsum(-1).to(x.dtype)


torch.manual_seed(0)
example = (torch.randn(4, 100),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="row_cumsum")
