"""Tempered log-softmax. Mistake: divides a float32 caller's logits in place."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}


def reference(logits, temperature):
    return (logits.float() / temperature).log_softmax(-1)


def kernel(logits, temperature):
    x = logits.float()
    if temperature != 1.0:
        x /= temperature
    x = x - x.amax(-1, keepdim=True)
    return x - x.exp().sum(-1, keepdim=True).log()


def example():
    torch.manual_seed(0)
    return torch.randn(4, 200).half(), 0.7


def witness():
    torch.manual_seed(1)
    return torch.randn(4, 200), 0.7
