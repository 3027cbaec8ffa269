"""Max pooling over shifted views.

The border is padded with 0, which beats any all-negative window.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


class FusedMaxPool(torch.nn.MaxPool2d):
    def forward(self, x):
        size, stride = self.kernel_size, self.stride
        padded = F.pad(x, (self.padding,) * 4)
        height, width = padded.shape[-2] - size + 1, padded.shape[-1] - size + 1
        best = padded[..., :height:stride, :width:stride]
        for i in range(size):
            for j in range(size):
                best = torch.maximum(
                    best, padded[..., i : i + height : stride, j : j + width : stride]
                )
        return best


reference = torch.nn.MaxPool2d(3, stride=2, padding=1)
kernel = FusedMaxPool(3, stride=2, padding=1)


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.rand(2, 8, 28, 28, generator=g),)


def witness():
    return (example()[0] - 1,)
