"""Per-token fake quantization. Mistake: the scale has no floor, so a zero row gives NaN."""

import torch

TOLERANCE = {"rtol": 1e-5, "atol": 1e-6}


def reference(x):
    scale = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return ((x.float() / scale).round().clamp(-127, 127) * scale).to(x.dtype)


def kernel(x):
    rows = x.reshape(-1, x.shape[-1])
    out = torch.empty(rows.shape, dtype=x.dtype)
    for r in range(0, len(rows), 32):
        tile = rows[r : r + 32].float()
        scale = tile.abs().amax(1, keepdim=True) / 127
        out[r : r + 32] = (tile / scale).round().clamp(-127, 127) * scale
    return out.view(x.shape)


def example():
    torch.manual_seed(0)
    return (torch.randn(2, 9, 64),)


def witness():
    torch.manual_seed(1)
    x = torch.randn(2, 9, 64)
    x[1, 6:] = 0
    return (x,)
