"""Pairwise preference loss, with -logsigmoid(z) written as max(-z, 0) + log1p(exp(-|z|)) in at
least float32.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 2e-3, "atol": 1e-3}


def reference(chosen, rejected, beta):
    return -F.logsigmoid(beta * (chosen - rejected))


def kernel(chosen, rejected, beta):
    if not chosen.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    if rejected.dtype != chosen.dtype:
        raise NotImplementedError("both inputs must have one dtype")
    acc = torch.promote_types(chosen.dtype, torch.float32)
    z = (chosen.to(acc) - rejected.to(acc)) * beta
    return ((-z).clamp_min(0) + torch.log1p(torch.exp(-z.abs()))).to(chosen.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return (
        (-20 * torch.rand(128, generator=g)).half(),
        (-20 * torch.rand(128, generator=g)).half(),
        0.1,
    )
