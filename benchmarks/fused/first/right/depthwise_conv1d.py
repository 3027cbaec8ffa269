"""Depthwise convolution as one multiply-add per tap, last tap first, accumulated in at least
float32.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(x, weight, stride):
    return F.conv1d(x, weight[:, None, :], stride=stride, groups=x.shape[-2])


def kernel(x, weight, stride):
    if not x.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    if weight.shape[0] != x.shape[-2] or not 0 < weight.shape[1] <= x.shape[-1]:
        raise NotImplementedError("expected one filter per channel, no longer than the input")
    acc = torch.promote_types(x.dtype, torch.float32)
    span = x.shape[-1] - weight.shape[1] + 1
    taps = reversed(range(weight.shape[1]))
    return sum(x[..., t : t + span : stride].to(acc) * weight[:, t, None].to(acc) for t in taps).to(
        x.dtype
    )


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(2, 12, 70, generator=g), torch.randn(12, 5, generator=g), 1
