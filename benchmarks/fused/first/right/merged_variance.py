"""Variance from per-block float64 moments about the first element, merged with weights for the
block sizes.
"""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}
BLOCK = 96


def reference(x, unbiased):
    return x.var(dim=-1, unbiased=unbiased)


def kernel(x, unbiased):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    if x.dim() == 0 or x.shape[-1] == 0:
        return x.new_full(x.shape[:-1], torch.nan if unbiased or x.dim() else float(x * 0))
    count, mean, m2 = 0, 0.0, 0.0
    for tile in (x.double() - x[..., :1].double()).split(BLOCK, dim=-1):
        n, tile_mean = tile.shape[-1], tile.mean(-1)
        delta = tile_mean - mean
        m2 = (
            m2
            + (tile - tile_mean[..., None]).square().sum(-1)
            + delta * (count * n / (count + n)) * delta
        )
        count += n
        mean = mean + delta * (n / count)
    return (m2 / (count - bool(unbiased))).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(10, 350, generator=g) + 2, True
