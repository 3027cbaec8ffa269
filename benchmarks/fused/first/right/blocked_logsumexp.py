"""Log-sum-exp that reduces each block alone and then merges the partial results with logaddexp in
float64.
"""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}
BLOCK = 128


def reference(x):
    return torch.logsumexp(x, dim=-1)


def kernel(x):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    out = x.new_full(x.shape[:-1], -torch.inf, dtype=torch.float64)
    for tile in torch.atleast_1d(x).split(BLOCK, dim=-1):
        out = torch.logaddexp(out, tile.double().logsumexp(-1))
    return out.to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return (3 * torch.randn(10, 500, generator=g),)
