"""SwiGLU; the backward reads the incoming gradient's memory as if it were contiguous."""

import torch
import torch.nn.functional as F


def reference(gate, up):
    return F.silu(gate) * up


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return (F.silu(gate) * up).contiguous()

    @staticmethod
    def backward(ctx, grad):
        gate, up = ctx.saved_tensors
        g = grad.as_strided((grad.numel(),), (1,)).view(grad.shape)
        s = torch.sigmoid(gate)
        d_gate = g * up * s * (1 + gate * (1 - s))
        return d_gate.sum_to_size(gate.shape), (g * gate * s).sum_to_size(up.shape)


def kernel(gate, up):
    return Fn.apply(gate, up)


def example():
    torch.manual_seed(0)
    return torch.randn(8, 16), torch.randn(8, 16)


def witness():
    return example(), torch.randn(16, 8).t()
