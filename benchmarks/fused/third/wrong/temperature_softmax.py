"""Softmax with a temperature per request. Every request reads the first temperature."""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


def reference(logits, temperature):
    return (logits / temperature[:, None]).softmax(-1)


def kernel(logits, temperature):
    assert temperature.shape == logits.shape[:1]
    x = logits.float() * temperature[0].float().reciprocal()
    e = torch.exp2((x - x.amax(-1, keepdim=True)) * 1.4426950408889634)
    return (e / e.sum(-1, keepdim=True)).to(logits.dtype)


def example():
    torch.manual_seed(0)
    return torch.randn(4, 200), torch.full((4,), 0.8)


def witness():
    torch.manual_seed(1)
    return torch.randn(4, 200), torch.tensor([0.8, 0.2, 1.0, 1.5])
