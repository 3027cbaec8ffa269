"""One selective state-space step. Softplus has no threshold and overflows for a large dt."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(state, x, dt, a_log, b, c):
    dt = F.softplus(dt)[..., None]
    state = state * (-a_log.exp() * dt).exp() + dt * x[..., None] * b[:, None]
    return torch.einsum("bdn,bn->bd", state, c), state


def kernel(state, x, dt, a_log, b, c):
    step = dt.float().exp().log1p()
    decay = torch.exp2(a_log.float().exp() * step[..., None] * -1.4426950408889634)
    new = decay * state + (step * x)[..., None] * b[:, None]
    return (new * c[:, None]).sum(-1).to(x.dtype), new.to(state.dtype)


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 24, 8), *torch.randn(2, 2, 24), torch.rand(24, 8), *torch.randn(2, 2, 8))


def witness():
    torch.manual_seed(1)
    state, x, dt, a_log, b, c = example()
    dt[0, 3] = 95.0
    return state, x, dt, a_log, b, c
