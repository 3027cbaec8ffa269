"""logsumexp of each row in one pass, with a running maximum."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("value",)
SLIP = "The running sum is not rescaled when a later block raises the maximum."


@triton.jit
def logsumexp_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    top = tl.full((), float("-inf"), tl.float32)
    total = tl.zeros((), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * n + cols, mask=cols < n, other=float("-inf")).to(tl.float32)
        top = tl.maximum(top, tl.max(x, axis=0))
        total += tl.sum(tl.exp(x - top), axis=0)
    tl.store(out_ptr + row, top + tl.log(total))


def launcher(x):
    assert x.ndim == 2 and x.shape[1] > 0 and max(x.shape) < 2**30
    out = torch.empty(len(x), dtype=x.dtype, device=x.device)
    if len(x):
        logsumexp_kernel[(len(x),)](x.contiguous(), out, x.shape[1], BLOCK=512)
    return out


def reference(x):
    return torch.logsumexp(x, dim=-1)


torch.manual_seed(0)
example = (torch.randn(8, 100),)
opwitness.declare_kernel(
    launcher,
    reference=reference,
    examples=[example],
    name="online_logsumexp",
    contract={"finite": True},
)
