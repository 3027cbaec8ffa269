"""Training batch norm. The running variance is updated with the biased estimate."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-3, "atol": 1e-3}


def reference(x, running_mean, running_var, momentum=0.1):
    return F.batch_norm(x, running_mean, running_var, training=True, momentum=momentum)


def kernel(x, running_mean, running_var, momentum=0.1):
    rows = x.transpose(0, 1).flatten(1).float()
    mean = rows.mean(1)
    var = (rows - mean[:, None]).square().mean(1)
    running_mean.add_(momentum * (mean - running_mean))
    running_var.add_(momentum * (var - running_var))
    shape = (-1,) + (1,) * (x.dim() - 2)
    return ((x - mean.view(shape)) * (var + 1e-5).rsqrt().view(shape)).to(x.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(4, 6, 12, 12), torch.zeros(6), torch.ones(6)


def witness():
    torch.manual_seed(1)
    return torch.randn(2, 6, 1, 1) * 3, torch.zeros(6), torch.ones(6)
