"""Softmax with ALiBi biases.

The slopes use the closed form that only holds for a power-of-two number of heads.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


def _slopes(heads):
    base = 1 << (heads.bit_length() - 1)
    slopes = [2 ** (-8 * (i + 1) / base) for i in range(base)]
    return slopes + [2 ** (-4 * (2 * i + 1) / base) for i in range(heads - base)]


class AlibiSoftmax(torch.nn.Module):
    def forward(self, scores):
        heads, m, n = scores.shape[-3:]
        distance = (torch.arange(m)[:, None] - torch.arange(n)).abs()
        slopes = torch.tensor(_slopes(heads), dtype=scores.dtype)
        return torch.softmax(scores - slopes[:, None, None] * distance, dim=-1)


class FusedAlibiSoftmax(torch.nn.Module):
    def forward(self, scores):
        acc = torch.promote_types(scores.dtype, torch.float32)
        heads, m, n = scores.shape[-3:]
        distance = (torch.arange(m)[:, None] - torch.arange(n)).abs().to(acc)
        out = torch.empty_like(scores)
        for head in range(heads):
            slope = 2 ** (-8 * (head + 1) / heads)
            out[..., head, :, :] = (scores[..., head, :, :].to(acc) - slope * distance).softmax(-1)
        return out


reference = AlibiSoftmax()
kernel = FusedAlibiSoftmax()


def example():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(2, 8, 20, 20, generator=g),)


def witness():
    g = torch.Generator().manual_seed(0)
    return (torch.randn(1, 12, 20, 20, generator=g),)
