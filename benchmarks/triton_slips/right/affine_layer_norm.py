"""Layer normalisation with a weight and a bias, for rows that fit in one block."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n"])})
@triton.jit
def norm_kernel(x_ptr, w_ptr, b_ptr, out_ptr, n, eps, BLOCK: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * n
    cols = tl.arange(0, BLOCK)
    mask = cols < n
    x = tl.load(x_ptr + base + cols, mask=mask, other=0.0).to(tl.float32)
    centred = tl.where(mask, x - tl.sum(x, axis=0) / n, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, axis=0) / n + eps)
    w = tl.load(w_ptr + cols, mask=mask).to(tl.float32)
    b = tl.load(b_ptr + cols, mask=mask).to(tl.float32)
    tl.store(out_ptr + base + cols, centred * scale * w + b, mask=mask)


def launcher(x, weight, bias, eps=1e-5):
    assert x.ndim >= 1 and weight.shape == bias.shape == x.shape[-1:]
    x = x.contiguous()
    out = torch.empty_like(x)
    if x.numel():
        n = x.shape[-1]
        rows = x.numel() // n
        assert n <= 16384 and rows < 2**31
        norm_kernel[(rows,)](x, weight.contiguous(), bias.contiguous(), out, n, float(eps))
    return out


def reference(x, weight, bias, eps=1e-5):
    return torch.nn.functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


torch.manual_seed(0)
example = (torch.randn(2, 5, 48), torch.randn(48), torch.randn(48))
opwitness.declare_kernel(
    launcher, reference=reference, examples=[example], name="affine_layer_norm"
)
