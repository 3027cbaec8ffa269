"""Leaky ReLU with a slope of 0.1, element by element."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("memory", "value", "uninitialized")
SLIP = (
    "program_id * BLOCK stays in int32, and goes negative on a tensor of more than 2^31 elements."
)


@triton.jit
def leaky_kernel(x_ptr, out_ptr, n, slope, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)
    tl.store(out_ptr + offsets, tl.where(x > 0, x, x * slope), mask=mask)


def launcher(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    if x.numel():
        leaky_kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), 0.1, BLOCK=1024)
    return out


def reference(x):
    return torch.nn.functional.leaky_relu(x, 0.1)


torch.manual_seed(0)
example = (torch.randn(20, 100),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="leaky_relu")
