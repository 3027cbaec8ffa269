"""Adds each row of src to the row of base that index names, and returns the result."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("race", "value")
SLIP = "It loads, adds and stores with no atomic, so programs that share an index lose updates."


@triton.jit
def scatter_kernel(out_ptr, index_ptr, src_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    target = tl.load(index_ptr + row).to(tl.int64)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        mask = cols < n
        update = tl.load(src_ptr + row * n + cols, mask=mask).to(tl.float32)
        slots = out_ptr + target * n + cols
        tl.store(slots, tl.load(slots, mask=mask) + update, mask=mask)


def launcher(base, index, src):
    assert base.ndim == 2 and index.ndim == 1 and src.shape == (len(index), base.shape[1])
    assert max(src.shape) < 2**30
    out = torch.empty(base.shape, dtype=torch.float32, device=base.device).copy_(base)
    if src.numel():
        scatter_kernel[(len(index),)](
            out, index.contiguous(), src.contiguous(), src.shape[1], BLOCK=128
        )
    return out.to(base.dtype)


def reference(base, index, src):
    return base.float().index_add(0, index, src.float()).to(base.dtype)


torch.manual_seed(0)
example = (torch.randn(12, 32), torch.tensor([7, 2, 11, 0, 4]), torch.randn(5, 32))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="scatter_rows")
