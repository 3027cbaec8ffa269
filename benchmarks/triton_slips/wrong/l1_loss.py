"""The sum of absolute differences between two tensors, gathered with one atomic for each block."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("race", "value", "uninitialized")
SLIP = (
    "Program 0 clears the total inside the kernel, while other programs may already have added to"
    " it."
)


@triton.jit
def l1_kernel(a_ptr, b_ptr, total_ptr, n, BLOCK: tl.constexpr):
    pid = tl.program_id(0)
    if pid == 0:
        tl.store(total_ptr, 0.0)
    offsets = pid.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(a_ptr + offsets, mask=offsets < n, other=0.0).to(tl.float32)
    b = tl.load(b_ptr + offsets, mask=offsets < n, other=0.0).to(tl.float32)
    tl.atomic_add(total_ptr, tl.sum(tl.abs(a - b), axis=0))


def launcher(a, b):
    assert a.shape == b.shape
    n = a.numel()
    if n == 0:
        return a.new_zeros(())
    total = torch.empty((), dtype=torch.float32, device=a.device)
    l1_kernel[(triton.cdiv(n, 1024),)](a.contiguous(), b.contiguous(), total, n, BLOCK=1024)
    return total.to(a.dtype)


def reference(a, b):
    return (a - b).abs().sum()


torch.manual_seed(0)
example = (torch.randn(16, 32), torch.randn(16, 32))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="l1_loss")
