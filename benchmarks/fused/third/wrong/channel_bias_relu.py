"""In-place channel bias and ReLU. Works on a flattened copy when the input is channels-last."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(x, bias):
    return x.add_(bias[:, None, None]).relu_()


def kernel(x, bias):
    _, c, h, w = x.shape
    flat = x.reshape(-1)
    channel = torch.arange(flat.numel()) // (h * w) % c
    flat.copy_((flat + bias[channel]).clamp_min(0))
    return x


def example():
    torch.manual_seed(0)
    return torch.randn(2, 6, 5, 7), torch.randn(6)


def witness():
    torch.manual_seed(1)
    return torch.randn(2, 6, 5, 7).to(memory_format=torch.channels_last), torch.randn(6)
