"""One state-space step. Mistake: softplus has no linear branch and overflows above 88."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(state, x, dt, a):
    step = F.softplus(dt)
    return state * torch.exp(-step[..., None] * a.exp()) + (step * x)[..., None]


def kernel(state, x, dt, a):
    step = torch.log1p(dt.float().exp())[..., None]
    decay = torch.exp(-step * a.float().exp())
    return torch.addcmul(step * x.float()[..., None], state.float(), decay).to(state.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(2, 24, 8), torch.randn(2, 24), torch.randn(2, 24), torch.randn(24, 8)


def witness():
    state, x, dt, a = example()
    return state, x, dt + 100, a
