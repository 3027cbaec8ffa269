"""SwiGLU over flattened rows.

The column stride is taken to be 1, so transposed or stepped inputs are misread.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


def reference(gate, up):
    return F.silu(gate) * up


def _load(x):
    rows = x.reshape(-1, x.shape[-1])
    return rows.as_strided(rows.shape, (rows.stride(0), 1)).to(
        torch.promote_types(x.dtype, torch.float32)
    )


def kernel(gate, up):
    if gate.shape != up.shape or gate.dim() == 0:
        raise NotImplementedError("gate and up must be tensors of the same shape")
    if gate.numel() == 0:
        return torch.empty_like(gate)
    a, b = _load(gate), _load(up)
    return (a * torch.sigmoid(a) * b).reshape(gate.shape).to(torch.result_type(gate, up))


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(32, 176, generator=g), torch.randn(32, 176, generator=g)


def witness():
    gate, up = example()
    return gate.t().contiguous().t(), up
