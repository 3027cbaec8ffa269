"""Gated linear recurrence over time, as a log-depth associative scan."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, gate):
    h, out = torch.zeros_like(x[:, 0]), []
    for t in range(x.shape[1]):
        h = gate[:, t].sigmoid() * h + x[:, t]
        out.append(h)
    return torch.stack(out, 1)


def kernel(x, gate):
    assert x.shape == gate.shape and x.dtype == gate.dtype
    dt = torch.promote_types(x.dtype, torch.float32)
    a, h, step = gate.to(dt).sigmoid(), x.to(dt, copy=True), 1
    while step < x.shape[1]:
        h = torch.cat([h[:, :step], h[:, step:] + a[:, step:] * h[:, :-step]], 1)
        a = torch.cat([a[:, :step], a[:, step:] * a[:, :-step]], 1)
        step *= 2
    return h.to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(2, 37, 6), torch.randn(2, 37, 6)
