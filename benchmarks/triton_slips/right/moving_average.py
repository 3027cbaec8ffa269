"""One step of a moving average, by an autotuned update in place of a float32 scratch copy."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.autotune(
    configs=[triton.Config({"BLOCK": block}) for block in (128, 512, 2048)],
    key=["n"],
    restore_value=["state_ptr"],
)
@triton.jit
def average_kernel(state_ptr, x_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    state = tl.load(state_ptr + offsets, mask=mask)
    x = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)
    tl.store(state_ptr + offsets, 0.9 * state + 0.1 * x, mask=mask)


def launcher(average, x):
    assert average.shape == x.shape
    state = torch.empty(x.shape, dtype=torch.float32, device=x.device).copy_(average)
    n = x.numel()
    if n:
        average_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](state, x.contiguous(), n)
    return state.to(average.dtype)


def reference(average, x):
    return (0.9 * average.float() + 0.1 * x.float()).to(average.dtype)


torch.manual_seed(0)
example = (torch.randn(9, 40), torch.randn(9, 40))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="moving_average")
