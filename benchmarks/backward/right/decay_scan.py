"""The scan h[t] = sigmoid(gate[t]) * h[t - 1] + x[t]; the backward scans the saved states."""

import torch
import torch.nn.functional as F
from torch.autograd.function import once_differentiable


def reference(x, gate):
    x, decay = torch.broadcast_tensors(x, torch.sigmoid(gate))
    states = [x.new_zeros(x.shape[:-1])]
    for t in range(x.shape[-1]):
        states.append(decay[..., t] * states[-1] + x[..., t])
    return torch.stack(states, -1)[..., 1:].contiguous()


class Fn(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gate):
        h = reference(x, gate).clone()
        ctx.save_for_backward(gate, h)
        return h

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        gate, h = ctx.saved_tensors
        dx = grad.to(torch.promote_types(grad.dtype, torch.float32), copy=True).contiguous()
        decay = torch.sigmoid(gate.to(dx.dtype)).expand_as(h)
        for t in range(h.shape[-1] - 2, -1, -1):
            dx[..., t] += decay[..., t + 1] * dx[..., t + 1]
        previous = F.pad(h, (1, 0))[..., :-1]
        return dx, (dx * previous * decay * (1 - decay)).sum_to_size(gate.shape)


def kernel(x, gate):
    return Fn.apply(x, gate)


def example():
    torch.manual_seed(0)
    return torch.randn(2, 4, 10), torch.randn(2, 4, 10)
