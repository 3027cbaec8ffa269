"""Depthwise causal convolution that also returns its next state.
A chunk shorter than the state is padded with zeros instead of the old state."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, weight, state):
    full = torch.cat([state, x], -1)
    return F.silu(F.conv1d(full, weight[:, None], groups=len(weight))), full[..., x.shape[-1] :]


def kernel(x, weight, state):
    t, w = x.shape[-1], weight.shape[1]
    assert state.shape[-1] == w - 1
    window = torch.cat([state, x], -1).float()
    acc = sum(window[..., i : i + t] * weight[:, i, None] for i in range(w))
    return (acc * acc.sigmoid()).to(x.dtype), F.pad(x, (w - 1 - t, 0))


def example():
    torch.manual_seed(0)
    return torch.randn(2, 12, 20), torch.randn(12, 4), torch.randn(2, 12, 3)


def witness():
    torch.manual_seed(1)
    return torch.randn(2, 12, 1), torch.randn(12, 4), torch.randn(2, 12, 3)
