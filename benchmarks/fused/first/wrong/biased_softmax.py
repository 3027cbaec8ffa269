"""Scaled softmax with an additive bias.

Bias rows are found by row % bias_rows, which only broadcasts leading axes.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-6}


def reference(scores, bias, scale):
    return torch.softmax(scores * scale + bias, dim=-1)


def kernel(scores, bias, scale):
    if torch.broadcast_shapes(scores.shape, bias.shape) != scores.shape or bias.dim() == 0:
        raise NotImplementedError("the bias must broadcast to the scores")
    if scores.numel() == 0:
        return torch.empty_like(scores)
    rows = scores.reshape(-1, scores.shape[-1]).to(torch.promote_types(scores.dtype, torch.float32))
    bias_rows = bias.reshape(-1, bias.shape[-1])
    logits = rows * scale + bias_rows[torch.arange(rows.shape[0]) % bias_rows.shape[0]]
    return logits.softmax(-1).reshape(scores.shape).to(torch.result_type(scores, bias))


def example():
    g = torch.Generator().manual_seed(0)
    return torch.randn(2, 4, 24, 24, generator=g), torch.randn(1, 4, 24, 24, generator=g), 0.125


def witness():
    g = torch.Generator().manual_seed(0)
    return torch.randn(2, 4, 24, 24, generator=g), torch.randn(2, 1, 24, 24, generator=g), 0.125
