"""SwiGLU: silu(gate) * up, element by element."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("memory",)
SLIP = "The loads are masked but the store is not, so a partial last block writes past the output."


@triton.jit
def swiglu_kernel(gate_ptr, up_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    gate = tl.load(gate_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    up = tl.load(up_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    tl.store(out_ptr + offsets, gate * tl.sigmoid(gate) * up)


def launcher(gate, up):
    assert gate.shape == up.shape
    gate, up = gate.contiguous(), up.contiguous()
    out = torch.empty_like(gate)
    if out.numel():
        swiglu_kernel[(triton.cdiv(out.numel(), 256),)](gate, up, out, out.numel(), BLOCK=256)
    return out


def reference(gate, up):
    return torch.nn.functional.silu(gate) * up


torch.manual_seed(0)
example = (torch.randn(8, 128), torch.randn(8, 128))
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="swiglu")
