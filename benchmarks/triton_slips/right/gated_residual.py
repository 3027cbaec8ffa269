"""residual + gate * x, computed in the tensors' own dtype, such as bfloat16."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def residual_kernel(residual_ptr, gate_ptr, x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    product = tl.load(gate_ptr + offsets, mask=mask) * tl.load(x_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, tl.load(residual_ptr + offsets, mask=mask) + product, mask=mask)


def launcher(residual, gate, x):
    assert residual.dtype == gate.dtype == x.dtype
    residual, gate, x = (t.contiguous() for t in torch.broadcast_tensors(residual, gate, x))
    out = torch.empty_like(x)
    if x.numel():
        residual_kernel[(triton.cdiv(x.numel(), 256),)](
            residual, gate, x, out, x.numel(), BLOCK=256
        )
    return out


def reference(residual, gate, x):
    return residual + gate * x


torch.manual_seed(0)
example = (*(torch.randn(6, 80, dtype=torch.bfloat16) for _ in range(3)),)
opwitness.declare_kernel(launcher, reference=reference, examples=[example], name="gated_residual")
