"""Layer norm that takes two-pass float64 moments about the first element of the row and rounds
once.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


class FusedLayerNorm(torch.nn.LayerNorm):
    def forward(self, x):
        shifted = x.double() - x[..., :1].double()
        centred = shifted - shifted.mean(-1, keepdim=True)
        rstd = torch.rsqrt(centred.square().mean(-1, keepdim=True) + self.eps)
        return (centred * rstd * self.weight.double() + self.bias.double()).to(x.dtype)


def _build(cls):
    g = torch.Generator().manual_seed(0)
    module = cls(160)
    module.load_state_dict(
        {"weight": 0.5 + torch.rand(160, generator=g), "bias": torch.randn(160, generator=g)}
    )
    return module


reference = _build(torch.nn.LayerNorm)
kernel = _build(FusedLayerNorm)


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(3, 10, 160, generator=g),)
