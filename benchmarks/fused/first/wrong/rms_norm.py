"""RMS norm.

The input is squared before it is widened, so float16 activations of 256 or more overflow.
"""

import torch

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}


def reference(x, weight, eps):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps)).to(x.dtype) * weight


def kernel(x, weight, eps):
    acc = torch.promote_types(x.dtype, torch.float32)
    total = x.new_zeros((*x.shape[:-1], 1), dtype=acc)
    for start in range(0, x.shape[-1], 128):
        tile = x[..., start : start + 128]
        total += (tile * tile).to(acc).sum(-1, keepdim=True)
    return (x.to(acc) * torch.rsqrt(total / x.shape[-1] + eps)).to(x.dtype) * weight


def example():
    g = torch.Generator().manual_seed(0)
    return (
        torch.randn(8, 512, generator=g).half(),
        (torch.rand(512, generator=g) + 0.5).half(),
        1e-6,
    )


def witness():
    x, weight, eps = example()
    x[:, 7] = 400
    return x, weight, eps
