"""Product with packed int4 weights.

One scale row is loaded per K tile, so groups must be a multiple of the tile.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}
BLOCK_K = 64


def _unpack(packed):
    return torch.stack([packed & 15, (packed >> 4) & 15], dim=1).flatten(0, 1).to(torch.int8) - 8


def reference(x, packed, scales):
    weight = _unpack(packed).to(x.dtype)
    group_size = weight.shape[0] // scales.shape[0]
    return x @ (weight * scales.repeat_interleave(group_size, dim=0))


def kernel(x, packed, scales):
    acc = torch.promote_types(x.dtype, torch.float32)
    depth = x.shape[-1]
    group_size = depth // scales.shape[0]
    out = x.new_zeros((*x.shape[:-1], packed.shape[1]), dtype=acc)
    for start in range(0, depth, BLOCK_K):
        tile = _unpack(packed[start // 2 : (start + BLOCK_K) // 2]).to(acc)
        out += x[..., start : start + BLOCK_K].to(acc) @ (tile * scales[start // group_size])
    return out.to(x.dtype)


def _inputs(groups):
    g = torch.Generator().manual_seed(0)
    packed = torch.randint(256, (128, 48), dtype=torch.uint8, generator=g)
    return (
        torch.randn(8, 256, generator=g),
        packed,
        0.01 + 0.05 * torch.rand(groups, 48, generator=g),
    )


def example():
    return _inputs(groups=2)


def witness():
    return _inputs(groups=8)
