"""Caps logits smoothly at 30, as 30 * tanh(x / 30)."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import opwitness

KIND = ("value",)
SLIP = (
    "empty_like runs before contiguous(), so a permuted input gives a permuted output that is "
    "filled in row-major order."
)


@triton.jit
def softcap_kernel(x_ptr, out_ptr, n, CAP: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    x = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)
    tl.store(out_ptr + offsets, CAP * libdevice.tanh(x / CAP), mask=mask)


def launcher(x):
    out = torch.empty_like(x)
    n = x.numel()
    if n:
        softcap_kernel[(triton.cdiv(n, 512),)](x.contiguous(), out, n, CAP=30.0, BLOCK=512)
    return out


def reference(x):
    return 30.0 * torch.tanh(x / 30.0)


torch.manual_seed(0)
example = (20 * torch.randn(12, 50),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="softcap")
