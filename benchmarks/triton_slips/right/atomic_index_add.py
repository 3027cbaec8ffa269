"""Adds each row of src to the row of base that index names, with atomics on a float32 copy."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def index_add_kernel(out_ptr, index_ptr, src_ptr, count, width, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < count
    target = tl.load(index_ptr + offsets // width, mask=mask, other=0).to(tl.int64)
    update = tl.load(src_ptr + offsets, mask=mask).to(tl.float32)
    tl.atomic_add(out_ptr + target * width + offsets % width, update, mask=mask, sem="relaxed")


def launcher(base, index, src):
    assert base.ndim == 2 and index.ndim == 1 and src.shape == (len(index), base.shape[1])
    out = torch.empty(base.shape, dtype=torch.float32, device=base.device).copy_(base)
    count = src.numel()
    if count:
        index_add_kernel[(triton.cdiv(count, 128),)](
            out, index.contiguous(), src.contiguous(), count, src.shape[1], BLOCK=128
        )
    return out.to(base.dtype)


def reference(base, index, src):
    return base.float().index_add(0, index, src.float()).to(base.dtype)


torch.manual_seed(0)
example = (torch.randn(6, 24), torch.randint(0, 6, (15,)), torch.randn(15, 24))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="atomic_index_add")
