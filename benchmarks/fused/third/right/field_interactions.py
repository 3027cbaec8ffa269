"""Sum of pairwise dot products between feature fields, using a running prefix."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


def reference(fields):
    return (fields @ fields.mT).triu(1).sum((-1, -2))


def kernel(fields):
    assert fields.dim() >= 2 and fields.is_floating_point()
    x = fields.to(torch.promote_types(fields.dtype, torch.float32))
    prefix = x[..., :-1, :].cumsum(-2)
    return (prefix * x[..., 1:, :]).sum(-2).sum(-1).to(fields.dtype)


def example():
    torch.manual_seed(0)
    return (torch.randn(9, 13, 8),)
