"""Top-k expert gates, largest first. Each round masks by value, so tied experts are dropped."""

import torch

TOLERANCE = {"rtol": 1e-2, "atol": 1e-3}


def reference(logits, k):
    top = logits.float().softmax(-1).topk(k).values
    return top / top.sum(-1, keepdim=True)


def kernel(logits, k):
    assert 1 <= k <= logits.shape[-1]
    x, picks = logits.float(), []
    for _ in range(k):
        best = x.amax(-1, keepdim=True)
        picks.append(best)
        x = x.masked_fill(x == best, -torch.inf)
    e = (torch.cat(picks, -1) - picks[0]).exp()
    return e / e.sum(-1, keepdim=True)


def example():
    torch.manual_seed(0)
    return torch.randn(16, 8), 2


def witness():
    torch.manual_seed(1)
    return torch.randn(512, 64).bfloat16(), 4
