"""Product of each row; the backward multiplies prefix and suffix products and never divides."""

import torch
import torch.nn.functional as F


def reference(x):
    return x.prod(-1)


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.prod(-1)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        rows = torch.atleast_1d(x).to(torch.promote_types(grad.dtype, torch.float32))
        before = F.pad(rows, (1, 0), value=1.0).cumprod(-1)[..., :-1]
        after = F.pad(rows.flip(-1), (1, 0), value=1.0).cumprod(-1)[..., :-1].flip(-1)
        return (grad.unsqueeze(-1) * before * after).to(x.dtype).reshape(x.shape)


def kernel(x):
    return Fn.apply(x)


def example():
    torch.manual_seed(0)
    return (torch.randn(6, 5),)
