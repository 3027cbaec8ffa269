"""SiLU of the first half of the last axis times the second half, kept in at least float32 until the
store.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 2e-3, "atol": 1e-3}


def reference(x):
    gate, up = x.chunk(2, dim=-1)
    return F.silu(gate) * up


def kernel(x):
    gate, up = x.to(torch.promote_types(x.dtype, torch.float32)).chunk(2, dim=-1)
    return (gate * torch.sigmoid(gate) * up).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(2, 12, 256, generator=g).half(),)
