"""SwiGLU; the backward recomputes the sigmoid and skips inputs that need no gradient."""

import torch
import torch.nn.functional as F


def reference(gate, up):
    return F.silu(gate) * up


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return F.silu(gate) * up

    @staticmethod
    def backward(ctx, grad):
        gate, up = ctx.saved_tensors
        wide = gate.to(torch.promote_types(grad.dtype, torch.float32))
        s = torch.sigmoid(wide)
        d_gate = d_up = None
        if ctx.needs_input_grad[0]:
            slope = s * (1 + wide * torch.sigmoid(-wide))
            d_gate = (slope * grad * up).sum_to_size(gate.shape).to(gate.dtype)
        if ctx.needs_input_grad[1]:
            d_up = (wide * s * grad).sum_to_size(up.shape).to(up.dtype)
        return d_gate, d_up


def kernel(gate, up):
    return Fn.apply(gate, up)


def example():
    torch.manual_seed(0)
    return torch.randn(8, 16), torch.randn(8, 16)
