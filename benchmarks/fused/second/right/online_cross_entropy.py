"""Mean cross entropy with an online log-sum-exp over vocabulary blocks."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(logits, target):
    return F.cross_entropy(logits.float(), target)


def kernel(logits, target):
    assert logits.dim() == 2 and target.shape == logits.shape[:1]
    top = torch.full(target.shape, torch.finfo(torch.float32).min)
    total = torch.zeros_like(top)
    for tile in logits.float().split(128, 1):
        new = torch.maximum(top, tile.amax(1))
        total = total * (top - new).exp() + (tile - new[:, None]).exp().sum(1)
        top = new
    valid = target != -100
    picked = logits.gather(1, torch.where(valid, target, 0).long()[:, None])[:, 0].float()
    return torch.where(valid, top + total.log() - picked, 0.0).sum() / valid.sum()


def example():
    torch.manual_seed(0)
    return torch.randn(12, 300).bfloat16(), torch.randint(300, (12,))
