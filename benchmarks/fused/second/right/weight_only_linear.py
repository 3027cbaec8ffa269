"""Int8-weight linear layer that applies the channel scales after accumulation."""

import torch

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}


def reference(x, qweight, scale):
    return x @ (qweight.to(x.dtype) * scale[:, None]).T


def kernel(x, qweight, scale):
    assert qweight.dtype == torch.int8 and x.shape[-1] == qweight.shape[1]
    acc = torch.zeros(*x.shape[:-1], len(qweight))
    for tx, tw in zip(x.split(64, -1), qweight.split(64, 1), strict=False):
        acc += tx.float() @ tw.float().T
    return (acc * scale.float()).to(x.dtype)


def example():
    torch.manual_seed(0)
    qweight = torch.randint(-127, 128, (24, 128), dtype=torch.int8)
    return torch.randn(6, 128).half(), qweight, (torch.rand(24) * 0.004 + 0.001).half()
