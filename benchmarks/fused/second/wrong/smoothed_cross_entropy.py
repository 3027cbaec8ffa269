"""Cross entropy. Mistake: the smoothing term is not masked on ignored rows."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(logits, target, smoothing=0.0, ignore_index=-100):
    return F.cross_entropy(
        logits, target, label_smoothing=smoothing, ignore_index=ignore_index, reduction="none"
    )


def kernel(logits, target, smoothing=0.0, ignore_index=-100):
    assert logits.dim() == 2 and target.dim() == 1
    x = logits.float()
    valid = target != ignore_index
    lse = x.logsumexp(1)
    picked = x.gather(1, torch.where(valid, target, 0).long()[:, None])[:, 0]
    nll = torch.where(valid, lse - picked, 0.0)
    return ((1 - smoothing) * nll + smoothing * (lse - x.mean(1))).to(logits.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(16, 50), torch.randint(50, (16,)), 0.1, -100


def witness():
    torch.manual_seed(1)
    return torch.randn(4, 50), torch.tensor([3, -100, 7, -100]), 0.1, -100
