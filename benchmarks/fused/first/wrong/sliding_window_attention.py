"""Online-softmax sliding-window attention.

A row whose first key block is all masked takes exp(-inf + inf) = NaN.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
BLOCK_N = 32


def reference(q, k, v, window):
    distance = torch.arange(q.shape[-2])[:, None] - torch.arange(k.shape[-2])
    scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
    return scores.masked_fill((distance < 0) | (distance >= window), -torch.inf).softmax(-1) @ v


def kernel(q, k, v, window):
    acc = torch.promote_types(q.dtype, torch.float32)
    scaled = q.to(acc) * q.shape[-1] ** -0.5
    peak = scaled.new_full((*q.shape[:-1], 1), -torch.inf)
    total, out = torch.zeros_like(peak), scaled.new_zeros((*q.shape[:-1], v.shape[-1]))
    for start in range(0, k.shape[-2], BLOCK_N):
        keys, values = (t[..., start : start + BLOCK_N, :].to(acc) for t in (k, v))
        distance = torch.arange(q.shape[-2])[:, None] - (start + torch.arange(keys.shape[-2]))
        scores = torch.where(
            (distance >= 0) & (distance < window), scaled @ keys.transpose(-1, -2), -torch.inf
        )
        new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
        rescale, p = torch.exp(peak - new_peak), torch.exp(scores - new_peak)
        total = total * rescale + p.sum(-1, keepdim=True)
        out = out * rescale + p @ values
        peak = new_peak
    return (out / total).to(q.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return (*(torch.randn(1, 4, 64, 16, generator=g) for _ in range(3)), 48)


def witness():
    return (*example()[:3], 16)
