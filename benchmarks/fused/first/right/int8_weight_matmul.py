"""Product with int8 weights that are dequantized tile by tile in at least float32, never in the
activation dtype.
"""

import torch

TOLERANCE = {"rtol": 1e-2, "atol": 1e-2}
BLOCK_K = 64


def reference(x, weight, scale):
    return x @ (weight.to(x.dtype) * scale)


def kernel(x, weight, scale):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    if (
        weight.dtype != torch.int8
        or weight.dim() != 2
        or scale.shape != weight.shape[1:]
        or scale.dtype != x.dtype
    ):
        raise NotImplementedError("expected int8 [K, N] weights and [N] scales in the dtype of x")
    acc = torch.promote_types(x.dtype, torch.float32)
    tiles = zip(x.split(BLOCK_K, dim=-1), weight.split(BLOCK_K), strict=False)
    return sum(a.to(acc) @ (w.to(acc) * scale.to(acc)) for a, w in tiles).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    weight = torch.randint(-127, 128, (192, 40), dtype=torch.int8, generator=g)
    return (
        torch.randn(6, 192, generator=g).half(),
        weight,
        (0.001 + 0.002 * torch.rand(40, generator=g)).half(),
    )
