"""RMS norm with a tiled sum of squares that applies the weight before it rounds to the output
dtype.
"""

import torch

TOLERANCE = {"rtol": 2e-2, "atol": 2e-2}
BLOCK = 128


def reference(x, weight, eps):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def kernel(x, weight, eps):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    if x.dim() == 0 or weight.dtype != x.dtype:
        raise NotImplementedError("x needs a feature axis and a weight of its own dtype")
    wide = x.double()
    total = sum(tile.square().sum(-1, keepdim=True) for tile in wide.split(BLOCK, dim=-1))
    return (wide / torch.sqrt(total / x.shape[-1] + eps) * weight.double()).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return (
        torch.randn(12, 384, generator=g).bfloat16(),
        (0.5 + torch.rand(384, generator=g)).bfloat16(),
        1e-6,
    )
