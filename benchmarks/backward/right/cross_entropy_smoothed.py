"""Per-row cross entropy with label smoothing and an ignored class, differentiable once."""

import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable


def reference(logits, target, smoothing=0.0, ignore=-100):
    options = {"ignore_index": ignore, "label_smoothing": smoothing}
    return F.cross_entropy(logits, target, reduction="none", **options)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, target, smoothing, ignore):
        ctx.save_for_backward(logits, target)
        ctx.smoothing, ctx.ignore = max(smoothing, 0.0), ignore
        return reference(logits, target, smoothing, ignore)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        logits, target = ctx.saved_tensors
        if logits.numel() == 0:
            return torch.zeros_like(logits), None, None, None
        dim = min(1, logits.ndim - 1)
        keep = (target != ctx.ignore).unsqueeze(dim)
        d = logits.softmax(dim, dtype=torch.promote_types(grad.dtype, torch.float32))
        d -= ctx.smoothing / logits.shape[dim]
        index = torch.where(keep, target.long().unsqueeze(dim), 0)
        d.scatter_add_(dim, index, d.new_full(index.shape, ctx.smoothing - 1))
        return torch.where(keep, d * grad.unsqueeze(dim), 0.0).to(grad.dtype), None, None, None


def kernel(logits, target, smoothing=0.0, ignore=-100):
    return Fn.apply(logits, target, smoothing, ignore)


def example():
    torch.manual_seed(0)
    return torch.randn(8, 11), torch.randint(11, (8,))
