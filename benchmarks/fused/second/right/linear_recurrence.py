"""h[t] = a[t] * h[t - 1] + b[t] as a log-step associative scan."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(a, b):
    h, out = torch.zeros_like(b[:, 0]), []
    for t in range(b.shape[1]):
        h = a[:, t] * h + b[:, t]
        out.append(h)
    return torch.stack(out, 1)


def kernel(a, b):
    assert a.shape == b.shape and a.dtype == b.dtype
    gate, h, step = a.float().clone(), b.float().clone(), 1
    while step < h.shape[1]:
        h[:, step:] = h[:, step:] + gate[:, step:] * h[:, :-step]
        gate[:, step:] = gate[:, step:] * gate[:, :-step]
        step *= 2
    return h.to(b.dtype)


def example():
    torch.manual_seed(0)
    return torch.rand(2, 40, 8), torch.randn(2, 40, 8)
