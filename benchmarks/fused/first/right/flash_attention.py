"""Attention with an online softmax over key blocks and an optional causal mask, accumulated in at
least float32.
"""

import torch

TOLERANCE = {"rtol": 1e-4, "atol": 1e-5}
BLOCK_N = 32


def reference(q, k, v, causal):
    scores = q @ k.transpose(-1, -2) / q.shape[-1] ** 0.5
    if causal:
        scores = scores.masked_fill(
            torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf
        )
    return scores.softmax(-1) @ v


def kernel(q, k, v, causal):
    if not q.is_floating_point():
        raise NotImplementedError("floating-point inputs only")
    if min(q.dim(), k.dim(), v.dim()) < 2 or k.shape[-2] == 0:
        raise NotImplementedError("expected [..., length, dim] tensors and at least one key")
    wide = q.to(torch.promote_types(q.dtype, torch.float32))
    rows = torch.arange(q.shape[-2])[:, None]
    peak, total, out = wide.new_tensor(-torch.inf), wide.new_tensor(0), wide.new_tensor(0)
    for start in range(0, k.shape[-2], BLOCK_N):
        keys, values = (t[..., start : start + BLOCK_N, :].to(wide.dtype) for t in (k, v))
        scores = wide @ keys.transpose(-1, -2) / q.shape[-1] ** 0.5
        if causal:
            scores = scores.masked_fill(start + torch.arange(keys.shape[-2]) > rows, -torch.inf)
        new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
        shift = torch.where(new_peak == -torch.inf, 0, new_peak)
        kept, p = total * torch.exp(peak - shift), torch.exp(scores - shift)
        peak, total = new_peak, kept + p.sum(-1, keepdim=True)
        # Keeping the accumulator normalised stops it from overflowing when the values are large.
        inverse = torch.where(total == 0, 0, total.reciprocal())
        out = out * (kept * inverse) + (p * inverse) @ values
    return torch.where(total == 0, torch.nan, out).to(q.dtype)


def example():
    g = torch.Generator().manual_seed(0)
    return (*(torch.randn(2, 3, 50, 16, generator=g) for _ in range(3)), True)
