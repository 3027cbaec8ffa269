"""GELU with libdevice's erf, in a loop that strides over the grid."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import opwitness


@triton.jit
def gelu(x):
    return 0.5 * x * (1.0 + libdevice.erf(x * 0.7071067811865476))


@triton.jit
def gelu_kernel(x_ptr, out_ptr, n, blocks, BLOCK: tl.constexpr):
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        offsets = tl.cast(block, tl.int64) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n).to(tl.float32)
        tl.store(out_ptr + offsets, gelu(x), mask=offsets < n)


def launcher(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    blocks = triton.cdiv(x.numel(), 512)
    if blocks:
        gelu_kernel[(min(blocks, 1024),)](x, out, x.numel(), blocks, BLOCK=512)
    return out


def reference(x):
    h = x.float()
    return (0.5 * h * (1.0 + torch.erf(h * 0.5**0.5))).to(x.dtype)


torch.manual_seed(0)
example = (torch.randn(12, 100),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="exact_gelu")
