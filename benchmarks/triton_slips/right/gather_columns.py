"""torch.gather along the columns of a matrix of any strides, where many lanes read one element."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def gather_kernel(
    x_ptr, index_ptr, out_ptr, count, picks, stride_row, stride_col, BLOCK: tl.constexpr
):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < count
    cols = tl.load(index_ptr + offsets, mask=mask).to(tl.int64)
    x = tl.load(x_ptr + offsets // picks * stride_row + cols * stride_col, mask=mask)
    tl.store(out_ptr + offsets, x, mask=mask)


def launcher(x, index):
    assert x.ndim == index.ndim == 2
    out = torch.empty(index.shape, dtype=x.dtype, device=x.device)
    count = out.numel()
    if count:
        gather_kernel[(triton.cdiv(count, 128),)](
            x, index.contiguous(), out, count, index.shape[1], *x.stride(), BLOCK=128
        )
    return out


def reference(x, index):
    return torch.gather(x, 1, index)


torch.manual_seed(0)
example = (torch.randn(9, 14), torch.randint(0, 14, (9, 25)))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="gather_columns")
