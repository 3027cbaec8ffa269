"""Repetition penalty. Mistake: a token seen several times is penalised once per occurrence."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(logits, history, penalty):
    seen = logits.gather(1, history)
    return logits.scatter(1, history, torch.where(seen < 0, seen * penalty, seen / penalty))


def kernel(logits, history, penalty):
    out, rows = logits.clone(), torch.arange(len(history))
    for token in history.unbind(1):
        value = out[rows, token]
        out[rows, token] = torch.where(value < 0, value * penalty, value / penalty)
    return out


def example():
    torch.manual_seed(0)
    return torch.randn(3, 400), torch.randperm(400)[:18].view(3, 6), 1.3


def witness():
    torch.manual_seed(1)
    return torch.randn(3, 400), torch.tensor([[4, 9, 4, 4]] * 3), 1.3
