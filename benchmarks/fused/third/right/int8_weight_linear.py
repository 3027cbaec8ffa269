"""Linear layer with int8 weights. The channel scale is applied after accumulation."""

import torch

TOLERANCE = {"rtol": 2e-2, "atol": 5e-2}


def reference(x, qweight, scale):
    return x @ (qweight.to(x.dtype) * scale[:, None]).T


def kernel(x, qweight, scale):
    assert qweight.dtype == torch.int8 and x.shape[-1] == qweight.shape[1]
    assert scale.shape == qweight.shape[:1]
    dt, acc = torch.promote_types(x.dtype, torch.float32), 0.0
    for a, w in zip(x.split(32, -1), qweight.split(32, 1), strict=True):
        acc = acc + a.to(dt) @ w.to(dt).T
    return (acc * scale).to(x.dtype)


def example():
    torch.manual_seed(0)
    q = torch.randint(-128, 128, (18, 80), dtype=torch.int8)
    return torch.randn(1, 80).bfloat16(), q, (torch.rand(18) * 2e-3 + 1e-3).bfloat16()
