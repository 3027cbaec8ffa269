"""SwiGLU on two matrices. Reads the up projection with the gate's row stride."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}


def reference(gate, up):
    return F.silu(gate) * up


def kernel(gate, up):
    assert gate.shape == up.shape and gate.dim() == 2
    assert gate.stride(1) == 1 and up.stride(1) == 1
    g = gate.as_strided(gate.shape, (gate.stride(0), 1)).float()
    u = up.as_strided(gate.shape, (gate.stride(0), 1)).float()
    return (g * g.sigmoid() * u).to(gate.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(10, 64).half(), torch.randn(10, 64).half()


def witness():
    torch.manual_seed(1)
    return torch.randn(10, 64).half(), torch.randn(10, 128).half()[:, 64:]
