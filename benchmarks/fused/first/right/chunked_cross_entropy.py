"""Per-token cross entropy that sums exponentials over vocabulary chunks and never stores the log-
softmax.
"""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}
CHUNK = 256


def reference(logits, target, ignore_index):
    return F.cross_entropy(logits, target, ignore_index=ignore_index, reduction="none")


def kernel(logits, target, ignore_index):
    if logits.dim() != 2 or target.is_floating_point() or logits.shape[1] == 0:
        raise NotImplementedError("expected [tokens, classes] logits and class indices")
    wide, labels = logits.to(torch.promote_types(logits.dtype, torch.float32)), target.long()
    valid = labels != ignore_index
    peak = wide.amax(1, keepdim=True)
    total = sum(torch.exp(chunk - peak).sum(1) for chunk in wide.split(CHUNK, dim=1))
    margin = (peak - wide.gather(1, torch.where(valid, labels, 0)[:, None]))[:, 0]
    return torch.where(valid, margin + total.log(), 0).to(logits.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    target = torch.randint(700, (24,), generator=g)
    target[-3:] = -100
    return torch.randn(24, 700, generator=g), target, -100
