"""Mean cross entropy. Ignored tokens are still counted in the denominator."""

import torch
import torch.nn.functional as F

TOLERANCE = {"rtol": 1e-5, "atol": 1e-5}


def reference(logits, labels, ignore_index=-100):
    return F.cross_entropy(logits, labels, ignore_index=ignore_index)


def kernel(logits, labels, ignore_index=-100):
    x, live = logits.float(), labels != ignore_index
    m = x.amax(1)
    lse = m + (x - m[:, None]).exp().sum(1).log()
    picked = x.gather(1, torch.where(live, labels, 0)[:, None])[:, 0]
    return (torch.where(live, lse - picked, 0).sum() / len(x)).to(logits.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(24, 101), torch.randint(101, (24,))


def witness():
    torch.manual_seed(1)
    labels = torch.randint(101, (24,))
    labels[:9] = -100
    return torch.randn(24, 101), labels
