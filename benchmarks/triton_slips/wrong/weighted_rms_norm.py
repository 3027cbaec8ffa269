"""RMS normalisation of each row, times a weight."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("memory", "value")
SLIP = "Both strides of x are honoured, but the weight is read as if its stride were 1."


@triton.jit
def rms_kernel(x_ptr, w_ptr, out_ptr, n, stride_row, stride_col, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK).to(tl.int64)
    mask = cols < n
    x = tl.load(x_ptr + row * stride_row + cols * stride_col, mask=mask, other=0.0).to(tl.float32)
    w = tl.load(w_ptr + cols, mask=mask, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, axis=0) / n + eps)
    tl.store(out_ptr + row * n + cols, x * scale * w, mask=mask)


def launcher(x, weight):
    assert x.ndim == 2 and weight.shape == x.shape[1:]
    rows, n = x.shape
    assert n <= 32768 and rows < 2**31
    out = torch.empty(rows, n, dtype=x.dtype, device=x.device)
    if out.numel():
        rms_kernel[(rows,)](x, weight, out, n, *x.stride(), 1e-6, BLOCK=triton.next_power_of_2(n))
    return out


def reference(x, weight):
    h = x.float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-6) * weight).to(x.dtype)


torch.manual_seed(0)
example = (torch.randn(8, 96), torch.randn(96))
opwitness.declare_kernel(
    launcher, reference=reference, examples=[example], name="weighted_rms_norm"
)
