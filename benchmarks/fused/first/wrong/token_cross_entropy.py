"""Mean cross entropy.

Ignored tokens add nothing to the sum but are still counted in the denominator.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(logits, target, ignore_index):
    return F.cross_entropy(
        logits.reshape(-1, logits.shape[-1]), target.reshape(-1), ignore_index=ignore_index
    )


def kernel(logits, target, ignore_index):
    rows = logits.reshape(-1, logits.shape[-1]).to(torch.promote_types(logits.dtype, torch.float32))
    labels = target.reshape(-1).long()
    valid = labels != ignore_index
    picked = rows.gather(1, torch.where(valid, labels, 0)[:, None])[:, 0]
    losses = torch.where(valid, rows.logsumexp(-1) - picked, 0)
    return (losses.sum() / labels.numel()).to(logits.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(2, 16, 500, generator=g), torch.randint(500, (2, 16), generator=g), -100


def witness():
    logits, target, ignore_index = example()
    target[:, 10:] = ignore_index
    return logits, target, ignore_index
