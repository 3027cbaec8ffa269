"""Cross entropy with ignored tokens, reduced over vocabulary tiles."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(logits, labels, reduction="mean"):
    return F.cross_entropy(logits, labels, reduction=reduction)


def kernel(logits, labels, reduction="mean"):
    assert logits.dim() == 2 and labels.dim() == 1 and reduction in ("mean", "sum", "none")
    x = logits.to(torch.promote_types(logits.dtype, torch.float32))
    x = x - x.amax(1, keepdim=True)
    live = labels.long() != -100
    total = sum(t.exp().sum(1) for t in x.split(64, 1))
    picked = x.gather(1, torch.where(live, labels.long(), 0)[:, None])[:, 0]
    loss = torch.where(live, total.log() - picked, 0)
    if reduction != "none":
        loss = loss.sum() / (live.sum() if reduction == "mean" else 1)
    return loss.to(logits.dtype)


def example():
    torch.manual_seed(0)
    labels = torch.randint(150, (14,))
    labels[::5] = -100
    return torch.randn(14, 150), labels, "mean"
