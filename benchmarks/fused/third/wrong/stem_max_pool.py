"""Padded max pooling. Out-of-range taps load zero instead of minus infinity."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


class Pool(torch.nn.Module):
    def forward(self, input):
        x = F.pad(input, (1, 1, 1, 1))
        h, w = input.shape[-2:]
        taps = [x[..., i : i + h : 2, j : j + w : 2] for i in range(3) for j in range(3)]
        return torch.stack(taps).amax(0)


reference = torch.nn.MaxPool2d(3, stride=2, padding=1)
kernel = Pool()


def example():
    torch.manual_seed(0)
    return (torch.rand(2, 4, 14, 14),)


def witness():
    torch.manual_seed(1)
    return (torch.randn(2, 4, 14, 14),)
