"""Adds a bias to every row of a matrix."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("refusal",)
SLIP = "Rows go on the grid's second axis, which holds at most 65,535 programs."


@triton.jit
def bias_kernel(x_ptr, bias_ptr, out_ptr, n, BLOCK: tl.constexpr):
    cols = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    offsets = tl.program_id(1).to(tl.int64) * n + cols
    x = tl.load(x_ptr + offsets, mask=cols < n)
    bias = tl.load(bias_ptr + cols, mask=cols < n)
    tl.store(out_ptr + offsets, x.to(tl.float32) + bias.to(tl.float32), mask=cols < n)


def launcher(x, bias):
    assert x.ndim == 2 and bias.shape == x.shape[1:]
    x = x.contiguous()
    out = torch.empty_like(x)
    rows, n = x.shape
    if out.numel():
        bias_kernel[(triton.cdiv(n, 128), rows)](x, bias.contiguous(), out, n, BLOCK=128)
    return out


def reference(x, bias):
    return x + bias


torch.manual_seed(0)
example = (torch.randn(10, 72), torch.randn(72))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="bias_add")
