"""The cross-entropy of each row, which ignores a label of -100, with a backward kernel."""

import torch
import triton
import triton.language as tl

import opwitness


@triton.jit
def forward_kernel(x_ptr, label_ptr, loss_ptr, stats_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    x_ptr += row * n
    tops = tl.full((BLOCK,), float("-inf"), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < n, other=float("-inf")).to(tl.float32)
        tops = tl.maximum(tops, x)
    top = tl.max(tops, axis=0)
    totals = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + cols, mask=cols < n, other=float("-inf")).to(tl.float32)
        totals += tl.exp(x - top)
    total = tl.sum(totals, axis=0)
    label = tl.load(label_ptr + row)
    chosen = tl.load(x_ptr + label, mask=label != -100, other=0.0).to(tl.float32)
    tl.store(loss_ptr + row, tl.where(label != -100, tl.log(total) - (chosen - top), 0.0))
    tl.store(stats_ptr + 2 * row, top)
    tl.store(stats_ptr + 2 * row + 1, total)


@triton.jit
def backward_kernel(x_ptr, label_ptr, stats_ptr, grad_ptr, dx_ptr, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    label = tl.load(label_ptr + row)
    top = tl.load(stats_ptr + 2 * row)
    total = tl.load(stats_ptr + 2 * row + 1)
    grad = tl.load(grad_ptr + row, mask=label != -100, other=0.0).to(tl.float32)
    for start in range(0, n, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * n + cols, mask=cols < n).to(tl.float32)
        dx = tl.exp(x - top) / total * grad - tl.where(cols == label, grad, 0.0)
        tl.store(dx_ptr + row * n + cols, dx, mask=cols < n)


class CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, labels):
        rows, n = logits.shape
        loss = torch.empty(rows, dtype=logits.dtype, device=logits.device)
        stats = torch.empty(rows, 2, dtype=torch.float32, device=logits.device)
        if rows:
            forward_kernel[(rows,)](logits, labels, loss, stats, n, BLOCK=256)
        ctx.save_for_backward(logits, labels, stats)
        return loss

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        logits, labels, stats = ctx.saved_tensors
        rows, n = logits.shape
        dx = torch.empty_like(logits)
        if rows:
            backward_kernel[(rows,)](logits, labels, stats, grad.contiguous(), dx, n, BLOCK=256)
        return dx, None


def launcher(logits, labels):
    assert logits.ndim == 2 and labels.shape == logits.shape[:1]
    assert logits.shape[1] > 0 and max(logits.shape) < 2**30
    return CrossEntropy.apply(logits.contiguous(), labels.contiguous())


def reference(logits, labels):
    loss = torch.nn.functional.cross_entropy(logits.float(), labels, reduction="none")
    return loss.to(logits.dtype)


torch.manual_seed(0)
example = (torch.randn(6, 50), torch.tensor([3, 49, -100, 0, 17, 3]))
opwitness.declare_kernel(
    launcher,
    reference=reference,
    examples=[example],
    name="cross_entropy",
    contract={"finite": True},
    gradients=True,
)
