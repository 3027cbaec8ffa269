"""Half-precision matmul with interleaved split-K float32 accumulators."""

import torch

TOLERANCE = {"rtol": 2e-3, "atol": 1e-2}


def reference(a, b):
    return a @ b


def kernel(a, b):
    assert a.dim() == b.dim() == 2 and a.shape[1] == b.shape[0] and a.is_floating_point()
    partial = torch.zeros(4, a.shape[0], b.shape[1])
    for i, (ta, tb) in enumerate(zip(a.split(32, 1), b.split(32), strict=False)):
        partial[i % 4] += ta.float() @ tb.float()
    return partial.sum(0).to(a.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(16, 200).half(), torch.randn(200, 24).half()
