"""L2 normalisation that merges float64 lanes with hypot, so no square overflows, and rounds the
result once.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(x, eps):
    return F.normalize(x, dim=-1, eps=eps)


def kernel(x, eps):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    wide = torch.atleast_1d(x).double()
    if x.numel() == 0:
        return torch.empty_like(x)
    norm = wide.abs()
    while norm.shape[-1] > 1:
        norm = F.pad(norm, (0, norm.shape[-1] % 2))
        norm = torch.hypot(norm[..., ::2], norm[..., 1::2])
    # hypot(inf, NaN) is inf, but a NaN anywhere in the row has to reach the norm.
    norm = norm.masked_fill(wide.isnan().any(-1, keepdim=True), torch.nan)
    return (wide / norm.clamp_min(eps)).reshape(x.shape).to(x.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(18, 200, generator=g), 1e-12
