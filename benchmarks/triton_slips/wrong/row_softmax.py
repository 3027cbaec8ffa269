"""Softmax over the last dimension, with one program and one block for each row."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("value",)
SLIP = "Padding lanes load 0 in place of -inf, so they join the maximum and the denominator."


@triton.jit
def softmax_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * n
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + base + cols, mask=cols < n, other=0.0).to(tl.float32)
    weights = tl.exp(x - tl.max(x, axis=0))
    tl.store(out_ptr + base + cols, weights / tl.sum(weights, axis=0), mask=cols < n)


def launcher(x):
    assert x.ndim >= 1
    x = x.contiguous()
    out = torch.empty_like(x)
    if out.numel():
        n = x.shape[-1]
        rows = x.numel() // n
        assert n <= 32768 and rows < 2**31
        softmax_kernel[(rows,)](x, out, n, BLOCK=triton.next_power_of_2(n))
    return out


def reference(x):
    return torch.softmax(x, dim=-1)


torch.manual_seed(0)
example = (torch.randn(8, 64),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="row_softmax")
