"""Average pooling as a horizontal then a vertical window sum, times the reciprocal of the window
area.
"""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


class FusedAvgPool(torch.nn.AvgPool2d):
    def forward(self, x):
        if not x.is_floating_point():
            raise NotImplementedError("floating-point inputs only")
        padded = torch.nn.functional.pad(
            x.to(torch.promote_types(x.dtype, torch.float32)), (self.padding,) * 4
        )
        rows = padded.unfold(-1, self.kernel_size, self.stride).sum(-1)
        windows = rows.unfold(-2, self.kernel_size, self.stride).sum(-1)
        return (windows * (1 / self.kernel_size**2)).to(x.dtype)


reference = torch.nn.AvgPool2d(3, stride=2, padding=1)
kernel = FusedAvgPool(3, stride=2, padding=1)


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(2, 6, 21, 26, generator=g),)
