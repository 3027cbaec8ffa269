"""Softmax with a running maximum and sum over blocks, then a multiplication by the reciprocal."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}
BLOCK = 128


def reference(x, dim):
    return torch.softmax(x, dim=dim)


def kernel(x, dim):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    if x.numel() == 0:
        return torch.empty_like(x)
    wide = torch.atleast_1d(x).to(torch.promote_types(x.dtype, torch.float32))
    peak, total = wide.new_tensor(-torch.inf), wide.new_tensor(0)
    for tile in wide.split(BLOCK, dim=dim):
        new_peak = torch.maximum(peak, tile.amax(dim, keepdim=True))
        shift = torch.where(new_peak == -torch.inf, 0, new_peak)
        total = total * torch.exp(peak - shift) + torch.exp(tile - shift).sum(dim, keepdim=True)
        peak = new_peak
    return (torch.exp(wide - peak) * total.reciprocal()).reshape(x.shape).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(12, 300, generator=g), -1
