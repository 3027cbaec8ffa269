"""The squared Euclidean distance between matching rows of two matrices."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("memory", "value")
SLIP = "The mask is cols <= n, so a row that ends inside a block takes one element too many."


@triton.jit
def distance_kernel(a_ptr, b_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        mask = cols <= n
        a = tl.load(a_ptr + row * n + cols, mask=mask, other=0.0).to(tl.float32)
        b = tl.load(b_ptr + row * n + cols, mask=mask, other=0.0).to(tl.float32)
        total += (a - b) * (a - b)
    tl.store(out_ptr + row, tl.sum(total, axis=0))


def launcher(a, b):
    assert a.ndim == 2 and a.shape == b.shape and max(a.shape) < 2**30
    rows, n = a.shape
    out = torch.zeros(rows, dtype=a.dtype, device=a.device)
    if a.numel():
        distance_kernel[(rows,)](a.contiguous(), b.contiguous(), out, n, BLOCK=128)
    return out


def reference(a, b):
    return (a - b).square().sum(-1)


torch.manual_seed(0)
example = (torch.randn(6, 128), torch.randn(6, 128))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="squared_distance")
