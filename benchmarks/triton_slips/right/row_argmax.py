"""The index of each row's first maximum, where a NaN counts as the largest value."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def argmax_kernel(x_ptr, out_ptr, n, stride_row, stride_col, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    best = tl.full((), float("-inf"), tl.float32)
    best_at = tl.zeros((), tl.int64)
    nan_at = best_at + n
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK).to(tl.int64)
        x = tl.load(
            x_ptr + row * stride_row + cols * stride_col, mask=cols < n, other=float("-inf")
        ).to(tl.float32)
        is_nan = x != x
        nan_at = tl.minimum(nan_at, tl.min(tl.where(is_nan, cols, n), axis=0))
        top, lane = tl.max(tl.where(is_nan, float("-inf"), x), axis=0, return_indices=True)
        best_at = tl.where(top > best, start + lane.to(tl.int64), best_at)
        best = tl.maximum(best, top)
    tl.store(out_ptr + row, tl.where(nan_at < n, nan_at, best_at))


def launcher(x):
    assert x.ndim == 2 and x.shape[1] > 0 and max(x.shape) < 2**30
    out = torch.empty(len(x), dtype=torch.int64, device=x.device)
    if len(x):
        argmax_kernel[(len(x),)](x, out, x.shape[1], *x.stride(), BLOCK=128)
    return out


def reference(x):
    return x.argmax(-1)


torch.manual_seed(0)
example = (torch.randn(6, 150),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="row_argmax")
