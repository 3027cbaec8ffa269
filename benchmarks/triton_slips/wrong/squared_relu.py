"""relu(x) ** 2, with a backward kernel."""

import torch
import triton
import triton.language as tl

import opwitness

KIND = ("gradient", "memory")
SLIP = (
    "The backward reads the incoming gradient as contiguous, though it may be expanded or "
    "transposed."
)


@triton.jit
def forward_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n).to(tl.float32)
    x = tl.where(x < 0, 0.0, x)
    tl.store(out_ptr + offsets, x * x, mask=offsets < n)


@triton.jit
def backward_kernel(x_ptr, grad_ptr, dx_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < n).to(tl.float32)
    grad = tl.load(grad_ptr + offsets, mask=offsets < n).to(tl.float32)
    tl.store(dx_ptr + offsets, tl.where(x <= 0, 0.0, 2 * x * grad), mask=offsets < n)


class SquaredRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        x = x.contiguous()
        ctx.save_for_backward(x)
        out = torch.empty_like(x)
        if x.numel():
            forward_kernel[(triton.cdiv(x.numel(), 256),)](x, out, x.numel(), BLOCK=256)
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x)
        if x.numel():
            backward_kernel[(triton.cdiv(x.numel(), 256),)](x, grad, dx, x.numel(), BLOCK=256)
        return dx


def launcher(x):
    return SquaredRelu.apply(x)


def reference(x):
    return torch.relu(x).square()


torch.manual_seed(0)
example = (torch.randn(10, 48),)
opwitness.declare_kernel(
    launcher, reference=reference, examples=[example], name="squared_relu", gradients=True
)
