"""RMS normalisation, whose backward adds up the weight's gradient with atomics."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def load_row(pointer, cols, n):
    return tl.load(pointer + cols, mask=cols < n, other=0.0).to(tl.float32)


@triton.jit
def forward_kernel(x_ptr, w_ptr, out_ptr, scale_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    x = load_row(x_ptr + row * n, cols, n)
    scale = tl.rsqrt(tl.sum(x * x, axis=0) / n + 1e-6)
    tl.store(scale_ptr + row, scale)
    tl.store(out_ptr + row * n + cols, x * scale * load_row(w_ptr, cols, n), mask=cols < n)


@triton.jit
def backward_kernel(x_ptr, w_ptr, scale_ptr, grad_ptr, dx_ptr, dw_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    cols = tl.arange(0, BLOCK)
    scale = tl.load(scale_ptr + row)
    unit = load_row(x_ptr + row * n, cols, n) * scale
    grad = load_row(grad_ptr + row * n, cols, n)
    weighted = grad * load_row(w_ptr, cols, n)
    along = tl.sum(weighted * unit, axis=0) / n
    tl.store(dx_ptr + row * n + cols, (weighted - unit * along) * scale, mask=cols < n)
    tl.atomic_add(dw_ptr + cols, grad * unit, mask=cols < n, sem="relaxed")


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        rows, n = x.shape
        out = torch.empty_like(x)
        scale = torch.empty(rows, dtype=torch.float32, device=x.device)
        if x.numel():
            forward_kernel[(rows,)](x, weight, out, scale, n, BLOCK=triton.next_power_of_2(n))
        ctx.save_for_backward(x, weight, scale)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        x, weight, scale = ctx.saved_tensors
        rows, n = x.shape
        dx = torch.empty_like(x)
        dw = torch.zeros(n, dtype=torch.float32, device=x.device)
        if x.numel():
            backward_kernel[(rows,)](
                x, weight, scale, grad.contiguous(), dx, dw, n, BLOCK=triton.next_power_of_2(n)
            )
        return dx, dw.to(weight.dtype)


def launcher(x, weight):
    assert x.ndim == 2 and weight.shape == x.shape[1:]
    assert x.shape[0] < 2**31 and x.shape[1] <= 16384
    return RmsNorm.apply(x.contiguous(), weight.contiguous())


def reference(x, weight):
    h = x.float()
    return (h * torch.rsqrt(h.square().mean(-1, keepdim=True) + 1e-6) * weight.float()).to(x.dtype)


torch.manual_seed(0)
example = (torch.randn(7, 40), torch.randn(40))
opwitness.declare_kernel(
    launcher,
    reference=reference,
    examples=[example],
    name="trainable_rms_norm",
    contract={"finite": True},
    gradients=True,
)
