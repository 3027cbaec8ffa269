"""Batch-norm running statistics.

The running variance takes the biased estimate, which shows on small batches.
"""

import torch

TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}


def reference(x, running_mean, running_var, momentum):
    dims = [0, *range(2, x.dim())]
    mean = (1 - momentum) * running_mean + momentum * x.mean(dims)
    variance = (1 - momentum) * running_var + momentum * x.var(dims)
    return torch.stack([mean, variance])


def kernel(x, running_mean, running_var, momentum):
    acc = torch.promote_types(x.dtype, torch.float32)
    channels = x.transpose(0, 1).flatten(1).to(acc)
    count = channels.shape[1]
    mean = channels.sum(1) / count
    variance = (channels - mean[:, None]).square().sum(1) / count
    old = torch.stack([running_mean, running_var]).to(acc)
    new = (1 - momentum) * old + momentum * torch.stack([mean, variance])
    return new.to(torch.promote_types(x.dtype, running_var.dtype))


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(8, 12, 14, 14, generator=g), torch.zeros(12), torch.ones(12), 0.1


def witness():
    g = torch.Generator().manual_seed(0)
    return 3 * torch.randn(2, 12, 1, 1, generator=g), torch.zeros(12), torch.ones(12), 0.1
