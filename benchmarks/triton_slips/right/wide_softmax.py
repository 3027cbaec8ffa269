"""Softmax over rows of any width, with a running maximum and a second pass that writes."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def softmax_kernel(x_ptr, out_ptr, n, stride_row, stride_col, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x_ptr += row * stride_row
    lanes = tl.arange(0, BLOCK).to(tl.int64)
    top = tl.full((), float("-inf"), tl.float32)
    shift = tl.zeros((), tl.float32)
    total = tl.zeros((), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + lanes
        x = tl.load(x_ptr + cols * stride_col, mask=cols < n, other=float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(x, axis=0))
        # A row may start with whole blocks of -inf.
        shift = tl.where(new_top == float("-inf"), 0.0, new_top)
        total = total * tl.exp(top - shift) + tl.sum(tl.exp(x - shift), axis=0)
        top = new_top
    for start in range(0, n, BLOCK):
        cols = start + lanes
        x = tl.load(x_ptr + cols * stride_col, mask=cols < n).to(tl.float32)
        tl.store(out_ptr + row * n + cols, tl.exp(x - shift) / total, mask=cols < n)


def launcher(x):
    assert x.ndim >= 1
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    if out.numel():
        x = x.reshape(-1, x.shape[-1])
        assert max(x.shape) < 2**30
        softmax_kernel[(len(x),)](x, out, x.shape[1], *x.stride(), BLOCK=256)
    return out


def reference(x):
    return torch.softmax(x, dim=-1)


torch.manual_seed(0)
example = (torch.randn(5, 300),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="wide_softmax")
