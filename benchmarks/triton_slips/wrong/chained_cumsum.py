"""The running sum of a vector, in which each block hands its total on to the next."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("race", "value")
SLIP = "Each program reads the carry of the one before it without waiting for it to be written."


@triton.jit
def cumsum_kernel(x_ptr, out_ptr, carry_ptr, n, BLOCK: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    offsets = pid * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0).to(tl.float32)
    carry = tl.load(carry_ptr + pid)
    tl.store(carry_ptr + pid + 1, carry + tl.sum(x, axis=0))
    tl.store(out_ptr + offsets, carry + tl.cumsum(x, axis=0), mask=offsets < n)


def launcher(x):
    assert x.ndim == 1
    x = x.contiguous()
    out = torch.empty_like(x)
    blocks = triton.cdiv(len(x), 256)
    if blocks:
        carry = torch.zeros(blocks + 1, dtype=torch.float32, device=x.device)
        cumsum_kernel[(blocks,)](x, out, carry, len(x), BLOCK=256)
    return out


def reference(x):
    return x.float().cumsum(-1).to(x.dtype)


torch.manual_seed(0)
example = (torch.randn(200),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="chained_cumsum")
