"""One-pass layer norm.

The variance is E[x^2] - E[x]^2, which cancels when the mean is large against the spread.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


class FusedLayerNorm(torch.nn.LayerNorm):
    def forward(self, x):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        mean = wide.mean(-1, keepdim=True)
        variance = ((wide * wide).mean(-1, keepdim=True) - mean * mean).clamp_min(0)
        return ((wide - mean) * torch.rsqrt(variance + self.eps) * self.weight + self.bias).to(
            x.dtype
        )


reference = torch.nn.LayerNorm(192)
kernel = FusedLayerNorm(192)


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(4, 16, 192, generator=g),)


def witness():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(4, 192, generator=g) + 500,)
