"""Layer normalisation of each row, with no weight or bias."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("value", "uninitialized")
SLIP = (
    "The block is capped at 2048 and nothing loops, so the rest of a wider row is neither summed "
    "nor written."
)


@triton.heuristics({"BLOCK": lambda args: min(triton.next_power_of_2(args["n"]), 2048)})
@triton.jit
def norm_kernel(x_ptr, out_ptr, n, eps, BLOCK: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * n
    cols = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + base + cols, mask=cols < n, other=0.0).to(tl.float32)
    centred = tl.where(cols < n, x - tl.sum(x, axis=0) / n, 0.0)
    variance = tl.sum(centred * centred, axis=0) / n
    tl.store(out_ptr + base + cols, centred / tl.sqrt(variance + eps), mask=cols < n)


def launcher(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    if x.numel():
        rows = x.numel() // x.shape[-1]
        assert rows < 2**31
        norm_kernel[(rows,)](x, out, x.shape[-1], 1e-5)
    return out


def reference(x):
    return torch.nn.functional.layer_norm(x, x.shape[-1:], eps=1e-5)


torch.manual_seed(0)
example = (torch.randn(2, 5, 96),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="plain_layer_norm")
